import html
import re

import pytest

import tunefork
from tests import tiny
from tests.language_modeling import models


def shown_rows(path, title):
    """(row number, text) under a heading."""
    section = path.read_text(encoding="utf-8").split(f"<h2>{title}</h2>")[1].split("</table>")[0]
    found = re.findall(r'<tr><td class="number">(\d+).*?dir="auto">(.*?)</td>', section, re.DOTALL)
    return [(int(number), html.unescape(re.sub("<.*?>", "", cell))) for number, cell in found]


def test_the_worst_rows_are_those_with_the_most_surprise_a_token(tmp_path):
    texts = [row["content"] for row in tiny.ROWS]
    rows = tunefork.score(texts, report=tmp_path / "page.html", **models.causal()).output
    order = sorted(range(len(texts)), key=lambda number: rows[number]["logprob"] / rows[number]["tokens"])
    assert shown_rows(tmp_path / "page.html", "Worst rows") == [(number + 1, texts[number]) for number in order[:20]]


@pytest.mark.parametrize("as_ids", [False, True])
def test_text_stays_text_and_characters_stay_whole(tmp_path, as_ids):
    pair, text = models.causal(), '<script>"é" & 很好 🙂</script>'
    tunefork.score([pair["tokenizer"](text).input_ids if as_ids else text], report=tmp_path / "page.html", **pair)
    assert shown_rows(tmp_path / "page.html", "First rows") == [(1, text)]
    assert "<script" not in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_each_token_shows_its_own_surprise_and_the_page_names_the_method(tmp_path):
    options = {"protect": "the", "per_token": True, "report": tmp_path / "page.html"}
    (row,) = tunefork.score(["The film"], **options, **models.masked()).output
    page, nats = (tmp_path / "page.html").read_text(encoding="utf-8"), -row["token_logprobs"][0]
    assert f'<span class="unscored">The</span><span class="s{int(nats / 2)}" title="{nats:.2f} nats' in page
    assert "<b>pll</b>" in page
