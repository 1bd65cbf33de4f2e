"""Every command in the manual is run: here, or by the make target that `elsewhere` finds for it."""

import inspect
import re
import shutil

import pytest

import tunefork
from tests.manual import stand_ins
from tests.manual.elsewhere import TRANSLATIONS, WINDOWS_PAGES, is_left_to_make, target_that_runs
from tests.manual.outputs import agrees
from tests.manual.pages import PAGES, inlines, steps, text_of
from tests.manual.running import run, steps_to_run
from tunefork.cli.parser import COMMANDS

RUN = [page for page in PAGES if page not in TRANSLATIONS and "```" in text_of(page)]
WITHOUT_MODELS = ["docs/files.md", "docs/tfrecord.md"]  # so what they show holds with stand-ins too


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return stand_ins.save_models(tmp_path_factory.mktemp("stand-ins"))


def disagreements(results):
    compared = [(step, printed) for step, printed in results if step.output_lines is not None]
    return "\n".join(f"line {step.line} prints:\n{printed}" for step, printed in compared if not agrees(step, printed))


@pytest.mark.parametrize("page", RUN)
def test_a_page_runs_with_stand_ins(page, models, tmp_path, monkeypatch):
    shutil.copytree(models, tmp_path, dirs_exist_ok=True)
    stand_ins.shorten_runs(monkeypatch, tmp_path / "hub")
    results = list(run(page, tmp_path, stand_ins.adapt))
    assert len(results) == len(steps_to_run(page))
    if page in WITHOUT_MODELS:
        assert not disagreements(results)


@pytest.mark.manual
@pytest.mark.parametrize("page", RUN)
def test_a_page_runs_as_written_and_prints_what_it_shows(page, tmp_path):
    assert not disagreements(run(page, tmp_path))


@pytest.mark.parametrize("page", PAGES)
def test_make_runs_the_commands_that_their_page_does_not(page):
    found = steps(text_of(page))
    in_prose = [span.content for span in inlines(text_of(page), "code_inline")]
    commands = [step.code for step in found if step.kind == "shell"]
    commands += [span for span in in_prose if re.match(r"(\S*/)?(make|pip|python|pytest) \S", span)]
    assert not [command for command in commands if is_left_to_make(command) and not target_that_runs(command)]
    assert any(step.kind == "windows" for step in found) == (page in WINDOWS_PAGES)


@pytest.mark.parametrize("page", RUN)
def test_no_output_is_left_to_record(page):
    assert not [step.code for step in steps(text_of(page)) if step.output_lines is not None and not step.shown]


@pytest.mark.parametrize(("page", "original"), TRANSLATIONS.items())
def test_a_translation_has_the_commands_of_its_original(page, original):
    def commands(name):
        """Files, and a text that is given with --input, are in the page's language."""
        found = [step for step in steps(text_of(name)) if step.kind != "file"]
        return [re.sub(r'--input ".*"', "--input", step.code) for step in found]

    assert commands(page) == commands(original)


def test_every_command_is_on_a_page_that_runs_it():
    written = [step.code + " " for page in RUN for step in steps_to_run(page)]
    assert not [name for name in COMMANDS if not any(code.startswith(f"tunefork {name} ") for code in written)]


@pytest.mark.parametrize("page", PAGES)
def test_the_flags_that_a_page_mentions_exist(page):
    functions = [getattr(tunefork, name.replace(" ", "_")) for name in COMMANDS]
    known = {name for function in functions for name in inspect.signature(function).parameters}
    known |= {"json", "debug", "help", "version"}
    known |= {"nnodes", "rdzv_endpoint", "standalone"}  # torchrun's
    for span in inlines(text_of(page), "code_inline"):
        if span.content.startswith(("--", "tunefork ", *COMMANDS)):
            flags = re.findall(r"(?<!\S)--(?:no-)?([a-z][a-z\d-]*)", span.content)
            assert {flag.replace("-", "_") for flag in flags} <= known, span.content
