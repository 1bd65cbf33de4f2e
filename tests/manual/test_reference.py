import tunefork
from tests.manual.pages import steps, text_of
from tests.manual.reference import ENTRY, PAGE, rewritten


def test_the_reference_has_every_exported_name_with_an_example():
    _, *parts = ENTRY.split(text_of(PAGE))
    assert sorted(parts[::2]) == sorted(tunefork.__all__)
    for name, entry in zip(parts[::2], parts[1::2], strict=True):
        assert any(f"tunefork.{name}" in step.code for step in steps(entry)), name


def test_the_reference_has_the_present_signatures_and_fields():
    assert text_of(PAGE) == rewritten(text_of(PAGE)), "run `make reference`"
