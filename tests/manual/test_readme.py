"""The READMEs lead to examples that run, and show only rows and figures that have a source."""

import re
from xml.etree import ElementTree

import pytest

from tests.manual.pages import ROOT, steps, text_of
from tests.manual.running import steps_to_run
from tests.manual.test_commands import RUN
from tunefork.cli.parser import COMMANDS

SYMPTOMS = {"README.md": "## Find your problem", "README.zh.md": "## 按问题查找"}


def table_after(page, words):
    """The cells of the first table after those words, without its header."""
    lines = re.search(r"^(\|.*\n)+", text_of(page).partition(words)[2], re.MULTILINE)[0].splitlines()
    return [line.strip("| ").split(" | ") for line in lines[2:]]


def answers(page):
    rows = table_after(page, SYMPTOMS[page])
    return [(use.strip("`"), re.fullmatch(r"\[.*\]\((.*)\)", link)[1]) for _, use, link in rows]


@pytest.mark.parametrize(("use", "target"), answers("README.md"))
def test_each_symptom_leads_to_an_example_of_its_command_that_is_run(use, target):
    page, _, anchor = target.partition("#")
    calls = [f"tunefork {name}" for name in COMMANDS] + re.findall(r"tunefork\.\w+\(", use)
    (call,) = [one for one in calls if f"{use} ".startswith(one if one.endswith("(") else f"{one} ")]
    section = text_of(page)
    if anchor:
        section = re.search(rf"^## `?{anchor}`?\n(?:(?!## ).*\n)*", section, re.MULTILINE | re.IGNORECASE)[0]
    run = {step.code for step in steps_to_run(page)}
    assert page in RUN
    assert any(call in step.code and step.code in run for step in steps(section))


def test_the_translation_gives_the_same_answers():
    assert answers("README.zh.md") == answers("README.md")


@pytest.mark.parametrize("page", SYMPTOMS)
def test_the_rows_on_the_first_screen_are_those_of_the_demo(page):
    """`make picture` draws the demo's rows, each after its label."""
    drawn = [shape.text for shape in ElementTree.parse(ROOT / "docs/images/demo.svg").getroot()]
    middle = next(at for at, words in enumerate(drawn) if "come out" in (words or ""))
    for label, real, new in table_after(page, "# tunefork"):
        assert drawn.index(real) < middle < drawn.index(new)
        assert drawn[drawn.index(real) - 1] == drawn[drawn.index(new) - 1] == label


@pytest.mark.parametrize("page", SYMPTOMS)
def test_the_accuracies_are_those_of_the_accuracy_page(page):
    rows = table_after(page, "--endpoint") + table_after(page, "accuracy.md#classifiers")
    figures = {figure for row in rows for cell in row[1:] for figure in re.findall(r"\d+\.\d", cell)}
    assert figures and figures <= set(re.findall(r"\d+\.\d", text_of("docs/accuracy.md")))
