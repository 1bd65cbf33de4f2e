from tunefork.augmentation.lots import deal
from tunefork.data.examples import Example, by_label

ROWS = [Example(number, {}, "x" * (7 * number % 25), "a") for number in range(1, 25)]


def test_a_lot_holds_rows_of_like_length_and_its_prompts_differ():
    lots = deal([(row, 3) for row in ROWS], by_label(ROWS), shown=6)
    assert [[len(row.text) for row in lot.sources] for lot in lots] == [list(range(n, n + 4)) for n in range(1, 25, 4)]
    requests = [lots[0].request(8, (0, number)) for number in range(20)]
    assert all(set(map(id, one.shown[-4:])) == set(map(id, lots[0].sources)) for one in requests)
    assert {len({row.text for row in one.shown}) for one in requests} == {6}
    assert len({tuple(row.number for row in one.shown) for one in requests}) == 20
    assert lots[0].request(8, (0, 0)) == requests[0]


def test_a_label_without_texts_is_shown_those_of_another():
    (lot,) = deal([(Example(0, {}, "", "b"), 5), (ROWS[0], 0)], by_label(ROWS), shown=3)
    request = lot.request(8, (0,))
    assert (lot.quota, request.label, [row.label for row in request.shown]) == (5, "b", ["a"] * 3)
