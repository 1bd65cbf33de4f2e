import pytest

from tunefork import TuneforkError
from tunefork.data.reading import open_table

NLU = """\
version: "3.1"
nlu:
- intent: travel/book
  metadata: {tone: plain}
  examples: |
    - fly to [Oslo](city) from [NYC](city:New York)
    # - an old example
    - [two]{"entity": "seats", "value": "2"} seats for [Bergen][{"entity": "city"}, {"entity": "port"}]
    - is [this] (really) row[1][2]: it?
- synonym: New York
  examples: |
    - NYC
- regex: seat
  examples: |
    - \\d{2}[A-F]
- lookup: city
  examples: |
    - Oslo
- intent: no
  examples:
  - text: |
      not [today](day)
    metadata: {tone: firm}
  - 007
responses:
  utter_hello:
  - text: Hello
"""


@pytest.mark.parametrize("name", ["nlu.yml", "nlu.txt"])
def test_only_intents_give_rows_and_their_entity_marks_are_taken_out(rows_of, name):
    assert [(row["label"], row["text"]) for row in rows_of(name, NLU)] == [
        ("travel/book", "fly to Oslo from NYC"),
        ("travel/book", "two seats for Bergen"),
        ("travel/book", "is [this] (really) row[1][2]: it?"),
        ("no", "not today"),
        ("no", "007"),
    ]


def test_the_rules_and_stories_of_a_project_are_no_rows(tmp_path):
    (tmp_path / "nlu.yml").write_text(NLU, encoding="utf-8")
    (tmp_path / "rules.yml").write_text("rules:\n- rule: r\n  steps:\n  - intent: no\n", encoding="utf-8")
    assert len(list(open_table(tmp_path).rows())) == 5


def test_an_alias_stands_for_its_examples(rows_of):
    rows = rows_of("a.yml", "nlu:\n- intent: a\n  examples: &same |\n    - hi\n- intent: b\n  examples: *same\n")
    assert rows == [{"text": "hi", "label": "a"}, {"text": "hi", "label": "b"}]


@pytest.mark.parametrize(
    "content, message",
    [
        ("nlu:\n- intent: a\n  examples: |\n    - hi\n    there\n", "line 5: the example does not begin with '- '"),
        ("nlu:\n- intent: a\n  examples: |\n    - hi\n  intent: b\n", "line 5: the key 'intent' is there twice"),
        ("nlu:\n- intent: a\n  exampels: |\n    - hi\n", "line 2: .*'exampels'"),
        ("nlu:\n- intent: a\n  examples: >\n    - hi\n    - ho\n", "line 3: the examples are not one a line"),
        ("nlu:\n- intent: a\n  examples:\n  - note: hi\n", "line 4: the example has no 'text'"),
        ("nlu:\n- intent: a\n\texamples: x\n", "line 3 is not valid YAML"),
        ("nlu: \x01\n", "is not valid YAML"),
        ("name: a config\n", "has no examples of intents"),
    ],
)
def test_what_would_lose_an_example_is_refused_with_its_line(rows_of, content, message):
    with pytest.raises(TuneforkError, match=message):
        rows_of("a.yaml", content)
