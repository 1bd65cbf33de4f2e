"""The choice of columns, whatever their names and their order."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tunefork
from tunefork import TuneforkError
from tunefork.data.columns import find_column, optional_column
from tunefork.data.examples import ExampleReader
from tunefork.data.options import ReadOptions
from tunefork.data.pairs import PairColumns
from tunefork.data.reading import open_table, open_training_table
from tunefork.embedding.rows import TrainingRows

WORDS = {
    "en": ("the soup,our waiter,my order,that cake,the room", " was cold, came late, is lovely, looked odd", " today"),
    "zh": ("这碗汤,服务员,我的订单,那块蛋糕,房间", "有点凉,来得太晚,非常不错,看着奇怪", "今天"),
}
LABELS = {
    "en": [["good", "bad"], ["very good", "not good", "so so"], [0, 1], ["I would come back again", "Never"]],
    "zh": [["好评", "差评"], ["非常满意", "不太满意", "一般"], [0, 1], ["非常满意下次还会再来", "不会再来"]],
}
SHOPS = {"en": ["North Road", "Old Town"], "zh": ["东城店", "西城店"]}
TEXT_NAMES = ["text", "review", "content", "Message", "文本", "评论", "评价", "评价内容"]
LABEL_NAMES = ["label", "category", "sentiment", "target", "标签", "类别", "情感"]
OTHER_NAMES = ["a", "remarks", "outcome", "x2", "甲", "详情", "结果", "备注"]


def sentences(language, count, seed=0):
    starts, ends, last = WORDS[language]
    rng = random.Random(seed)
    return [f"{rng.choice(starts.split(','))}{rng.choice(ends.split(','))}{last}{n}" for n in range(count)]


@st.composite
def tables(draw, *, with_rivals):
    """Columns by what they are, in any order. Files are often sorted by their label."""
    language, count = draw(st.sampled_from(["en", "zh"])), draw(st.sampled_from([12, 24, 40, 60, 610]))
    labels, is_sorted = draw(st.sampled_from(LABELS[language])), draw(st.booleans())
    columns = {
        "text": sentences(language, count),
        "label": [labels[n * len(labels) // count if is_sorted else n % len(labels)] for n in range(count)],
    }
    others = {
        "number": list(range(count)),
        "ticket": [f"T-{1000 + n}" for n in range(count)],
        "price": [f"{n}.25" for n in range(count)],
        "day": [f"2024-03-0{1 + n % 3}" for n in range(count)],
    }
    if with_rivals:
        others |= {"shop": SHOPS[language] * (count // 2), "reply": sentences(language, count, seed=1)}
    columns |= {kind: others[kind] for kind in draw(st.lists(st.sampled_from(list(others)), unique=True))}
    return {kind: columns[kind] for kind in draw(st.permutations(list(columns)))}


def chosen(columns, names):
    """What the columns are that were taken for the text and the label. None is a refusal."""
    kinds = dict(zip(names, columns, strict=False))
    table = open_table({name: columns[kind] for name, kind in kinds.items()})
    text = optional_column(table, "text")
    return kinds.get(text), kinds.get(optional_column(table, "label", besides=[text]))


@given(tables(with_rivals=False), st.permutations(TEXT_NAMES + LABEL_NAMES + OTHER_NAMES))
def test_the_text_and_the_label_are_right_or_refused_under_any_names(columns, names):
    text, label = chosen(columns, names)
    assert text in ("text", None) and label in ("label", None)


@given(tables(with_rivals=False), st.permutations(OTHER_NAMES))
def test_the_only_columns_that_fit_are_not_refused(columns, names):
    assert chosen(columns, names)[0] == "text"
    assert chosen(columns, names)[1] == "label" or len(columns["text"]) == 12


@given(tables(with_rivals=True), st.permutations(OTHER_NAMES), st.data())
def test_a_usual_name_decides_between_columns_of_one_kind_and_nothing_else_does(columns, names, data):
    usual = {"text": data.draw(st.sampled_from(TEXT_NAMES)), "label": data.draw(st.sampled_from(LABEL_NAMES))}
    text, label = chosen(columns, names)
    assert text == (None if "reply" in columns else "text") and label in ("label", None)
    assert chosen(columns, [usual.get(kind, name) for kind, name in zip(columns, names, strict=False)]) == (
        "text",
        "label",
    )


def test_verdicts_are_not_the_text_even_where_there_is_no_other():
    with pytest.raises(TuneforkError, match="--text"):
        find_column(open_table({"id": list(range(8)), "review": ["good", "bad"] * 4}), "text")


def test_a_usual_name_over_a_few_remarks_does_not_win_over_a_full_column():
    table = open_table({"comment": [*sentences("en", 2), *[""] * 6], "wrote": sentences("en", 8)})
    with pytest.raises(TuneforkError, match="any of 'comment', 'wrote'"):
        find_column(table, "text")


def test_names_and_addresses_do_not_rival_the_text():
    people = [f"{first} {last}" for first in ("Ann", "Bo", "Cy") for last in ("Lee", "Roy")]
    table = open_table({"who": people, "收货地址": sentences("zh", 6), "wrote": sentences("en", 6)})
    assert find_column(table, "text") == "wrote"


def test_training_tells_its_columns_and_labels_in_a_line_each(capsys):
    rows = {"说法": sentences("zh", 6), "结论": ["好评", "好评", "差评"] * 2}
    ExampleReader.find(open_training_table(rows, ReadOptions()), None, None).labelled(None).sample(None, 0)
    assert capsys.readouterr().err.splitlines() == [
        "the data: took '说法' for the text (--text) and '结论' for the labels (--label).",
        "the data: found 2 labels: '好评' (4), '差评' (2).",
    ]


def test_a_command_tells_its_columns_on_standard_error(cli, tmp_path, classifier_folder):
    tunefork.write_rows(tmp_path / "a.csv", {"review": ["yes", "no"] * 3, "details": sentences("en", 6)})
    assert cli("classify", tmp_path / "a.csv", "--model", classifier_folder).err.count("took 'details' for") == 1


@given(st.sampled_from(["en", "zh"]), st.permutations(range(5)), st.booleans())
def test_pairs_are_found_beside_ids_and_verdicts_with_their_names(language, order, named):
    names = {"en": ["query", "document", "question", "answer"], "zh": ["查询", "文档", "问题", "答案"]}[language]
    names = [*(names if named else ["a", "b", *names[:2]]), "相似度"]
    columns = [sentences(language, 12), sentences(language, 12, 1), [f"q{n}" for n in range(12)], SHOPS[language] * 6]
    columns.append([n / 4 for n in range(12)])
    found = PairColumns.find(open_table({names[place]: columns[place] for place in order}), None, None, None)
    assert {found.first, found.second, found.score} == {names[0], names[1], "相似度"}
    assert found.first == names[0] or not named


def trained_on(marks, label=None, seconds=None):
    rows = {"one": sentences("en", 12), "other": seconds or sentences("zh", 12)}
    rows |= {name: values * (12 // len(values)) for name, values in marks.items()}
    found = TrainingRows.read(open_table(rows), None, "other", [], label, None, 0)
    return [rows["one"].index(first) for first, _ in found.texts]


@pytest.mark.parametrize(
    "marks, label",
    [
        ({"is_duplicate": [1, 0, 0]}, None),
        ({"label": [1, -1, -1]}, None),
        ({"是否相似": ["是", "否", "否"]}, None),
        ({"结果": ["相似", "不相似", "不相似"]}, None),
        ({"gold": ["entailment", "neutral", "contradiction"]}, None),
        ({"score": [4.5, 1, 2], "match": [True, False, False], "public": [0, 1]}, None),
        ({"kept": [1, 0, 0]}, "kept"),
        ({"label": [0, 1, 2]}, "label=0"),
    ],
)
def test_only_true_pairs_are_trained_on(marks, label):
    assert trained_on(marks, label) == [0, 3, 6, 9]


@pytest.mark.parametrize(
    "marks, label",
    [
        ({"label": [0, 1, 2]}, None),
        ({"label": [0, 1, 2]}, "label"),
        ({"score": [0.5, 3, 4.8]}, None),
        ({"label": [1, 2]}, None),
        ({"标签": ["甲", "乙"]}, None),
        ({"is_negative": [0, 1]}, None),
        ({"match": [0, 1], "is_duplicate": [1, 0]}, None),
    ],
)
def test_marks_that_do_not_plainly_tell_true_pairs_are_refused_and_can_be_ignored(marks, label):
    with pytest.raises(TuneforkError, match=r"=VALUE.*--label none"):
        trained_on(marks, label)
    assert len(trained_on(marks, "none")) == 12


def test_a_label_whose_zeros_look_like_the_true_pairs_is_refused():
    seconds = [pair[n % 2] for n, pair in enumerate(zip(sentences("en", 12), sentences("zh", 12), strict=True))]
    with pytest.raises(TuneforkError, match="0 for the true pairs"):
        trained_on({"label": [0, 1]}, seconds=seconds)
    assert trained_on({"label": [1, 0]}, seconds=seconds) == list(range(0, 12, 2))


def test_columns_that_mark_nothing_leave_all_pairs():
    assert len(trained_on({"language": ["en", "fr"], "votes": [0, 3, 12]})) == 12
