import re

import tunefork
from tests.manual.pages import steps, text_of
from tests.manual.reference import ENTRY, PAGE, rewritten


def test_the_reference_has_every_exported_name_with_an_example():
    assert sorted(ENTRY.findall(text_of(PAGE))) == sorted(tunefork.__all__)
    for section in text_of(PAGE).split("\n## "):
        for name in ENTRY.findall(section):
            assert any(re.search(rf"tunefork\.{name}\b", step.code) for step in steps(section)), name


def test_the_reference_has_the_present_signatures_and_fields():
    assert text_of(PAGE) == rewritten(text_of(PAGE)), "run `make reference`"
