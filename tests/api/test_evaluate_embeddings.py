import numpy as np
import pytest

import tunefork
from tests import tiny
from tests.embedding.folders import plain_folder, sentence_folder
from tunefork import TuneforkError
from tunefork.embedding.tasks import ranks_of, spearman

TEXTS = [row["content"] for row in tiny.ROWS]
SIMILARITIES = {
    "cosine": lambda a, b: a @ b / np.linalg.norm(a) / np.linalg.norm(b),
    "dot": lambda a, b: a @ b,
    "euclidean": lambda a, b: -np.linalg.norm(a - b),
    "manhattan": lambda a, b: -np.abs(a - b).sum(),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return plain_folder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def vectors(folder):
    return tunefork.embed(TEXTS, model=folder).output


def test_tied_values_share_their_mean_rank():
    expected = np.corrcoef([1, 2.5, 2.5, 4, 5], [2, 1, 4, 4, 4])[0, 1]
    assert spearman(np.array([0, 3, 3, 8, 90]), np.array([0.5, 0.1, 7, 7, 7])) == pytest.approx(expected)


def test_a_wrong_document_wins_a_tie_and_a_right_one_does_not():
    assert ranks_of([0, 2], np.array([0.5, 0.5, 0.5, 0.9, 0.1])).tolist() == [3, 4]
    assert ranks_of([0], np.full(3, np.nan)).tolist() == [3]


@pytest.mark.parametrize("name", SIMILARITIES)
def test_spearman_and_mrr_are_the_formulas_on_the_models_own_similarity(vectors, name, tmp_path, cli):
    model = sentence_folder(tmp_path, {"pooling_mode": "mean"}, model={"similarity_fn_name": name})
    found = np.array([[SIMILARITIES[name](a, b) for b in vectors[24:]] for a in vectors[:24]])
    scores = np.random.default_rng(0).permutation(24)
    data = tmp_path / "sts.csv"  # with no header, as the STS Benchmark has none
    data.write_text("".join(f"{TEXTS[n]},{TEXTS[24 + n]},{(scores[n] + 1) / 5}\n" for n in range(24)))
    result = cli("evaluate", "similarity", data, "--model", model, "--json").json
    gaps = found.diagonal().argsort().argsort() - scores
    assert result["spearman"] == pytest.approx(1 - 6 * (gaps**2).sum() / (24 * (24**2 - 1)))
    assert result["interval"][0] < result["spearman"] < result["interval"][1]

    ranks = (found >= found.diagonal()[:, None]).sum(1)
    result = cli("evaluate", "retrieval", data, "--model", model, "--k", 3, "--json").json
    assert result["mrr"] == pytest.approx((1 / ranks).mean())
    assert result["recall"] == pytest.approx({str(k): (ranks <= k).mean() for k in (1, 3, 5, 10)})


def test_equal_texts_are_one_query_or_document_and_unmatched_rows_only_add_documents(folder, vectors):
    listed = [(0, 0, 1), (0, 30, 1), (1, 0, 1), (2, 31, 0)]
    rows = [{"query": TEXTS[query], "code": TEXTS[code], "label": label} for query, code, label in listed]
    result = tunefork.evaluate_retrieval(rows, model=folder, corpus=TEXTS[30:40])
    cosines = [SIMILARITIES["cosine"](vectors[1], vectors[n]) for n in (0, *range(30, 40))]
    rank = sum(cosine >= cosines[0] for cosine in cosines)
    assert (result.queries, result.documents) == (2, 11)
    assert result.mrr == pytest.approx((1 + 1 / rank) / 2)
    assert result.recall[1] == pytest.approx((0.5 + (rank == 1)) / 2)


def test_a_column_of_other_scores_is_refused_and_can_be_named_or_ignored(folder):
    pairs = [{"query": TEXTS[n], "code": TEXTS[30 + n]} for n in range(4)]
    voted = [pair | {"score": votes} for pair, votes in zip(pairs, (12, 0, -1, 3), strict=True)]
    with pytest.raises(TuneforkError, match='label="none"'):
        tunefork.evaluate_retrieval(voted, model=folder)
    assert tunefork.evaluate_retrieval(voted, model=folder, label="score").queries == 2
    ignoring = tunefork.evaluate_retrieval(voted, model=folder, label="none")
    assert ignoring.queries == 4 and ignoring == tunefork.evaluate_retrieval(pairs, model=folder)


def test_queries_and_documents_get_the_models_prompts(folder, tmp_path):
    model = sentence_folder(
        tmp_path, {"pooling_mode": "mean"}, model={"prompts": {"query": "end ", "passage": "cast "}}
    )
    pairs = list(zip(TEXTS[:24], TEXTS[:23:-1], strict=True))
    by_hand = tunefork.evaluate_retrieval([(f"end {one}", f"cast {other}") for one, other in pairs], model=folder)
    assert (
        tunefork.evaluate_retrieval(pairs, model=model) == by_hand != tunefork.evaluate_retrieval(pairs, model=folder)
    )


def test_queries_and_documents_are_found_beside_ids_and_a_guess_by_order_is_told(folder, capsys):
    pairs = list(zip(TEXTS[:9], TEXTS[24:33], strict=True))
    expected = tunefork.evaluate_retrieval(pairs, model=folder)
    for rows in (
        [(number, *pair) for number, pair in enumerate(pairs)],
        [{"id": f"q{number}", "doc": other, "query": one} for number, (one, other) in enumerate(pairs)],
        [{"title": one, "body": other} for one, other in pairs],
    ):
        assert tunefork.evaluate_retrieval(rows, model=folder) == expected
    assert "took 'title' for the text (text=) and 'body' for its partner" in capsys.readouterr().err


def test_both_results_are_shown_in_words(folder, tmp_path, cli):
    rows = [{"sentence1": TEXTS[n], "sentence2": TEXTS[-n], "score": n or None} for n in range(9)]
    tunefork.write_rows(tmp_path / "rows.jsonl", rows)
    assert "Compared 8 pairs" in cli("evaluate", "similarity", tmp_path / "rows.jsonl", "--model", folder).out
    assert "9 documents for 8 queries" in cli("evaluate", "retrieval", tmp_path / "rows.jsonl", "--model", folder).out


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (TEXTS, "which two columns"),
        ([("the film", "the end"), ("a plot", "a cast")], "holds the scores"),
        ([("the film", "the end", 3), ("a plot", "a cast", 3)], "different scores"),
        ([{"sentence1": "a b", "sentence2": "c d", "score": "3,5"}], "'3,5' in 'score' is not a number"),
        ([("a b", "c d", 3), ("e f", "g h", 2), ("i j", "k l", "high")], r"'high' .* not a number \(the data, row 3"),
    ],
)
def test_rows_that_give_no_correlation_are_refused(folder, rows, message):
    with pytest.raises(TuneforkError, match=message):
        tunefork.evaluate_similarity(rows, model=folder)
