"""A config file that cannot be read is refused at once, with the cause and its place."""

import subprocess
import sys

import pytest

from tunefork.api.config_file import read_toml


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("samples =\xa03", "U+00A0, no-break space (at line 2, column 10)\n  Type a plain space"),
        ("samples\u3000= 3", "U+3000, ideographic space (at line 2, column 8)"),
        ("\u200bsamples = 3", "U+200B, zero width space (at line 2, column 1)\n  Delete it."),
        ("text = “评论”", 'U+201C, left double quotation mark (at line 2, column 8)\n  Type a plain "'),
        ('text = "评论”', "U+201D, right double quotation mark (at line 2, column 11)"),
        ("samples ＝ 3", "U+FF1D, fullwidth equals sign (at line 2, column 9)\n  Type a plain ="),
        ("samples = ３", "U+FF13, fullwidth digit three"),
        ("top_p = 9e–1", "U+2013, en dash (at line 2, column 11)\n  Type a plain -"),
        (r'data = "C:\Users\me\a.csv"', "backslash between double quotes (at line 2, column 11)\n  In double"),
        ('data = "rows\\"', "backslash between double quotes (at line 2, column 13)"),
        (r'out = "runs\new.csv"', r"is 'runs\new.csv', with a control character"),
        ("text = 评论", "(at line 2, column 8)\n  Write one option a line, with text in quotes"),
        (f"samples = 0x{'f' * 9000}", "is a number of thousands of digits"),
    ],
)
def test_the_cause_and_its_place_are_named(cli, tmp_path, line, message):
    (tmp_path / "a.toml").write_bytes(f'prompt = "“a”\xa0b"  # it’s ［fine］\r\n{line}\r\n'.encode())
    outcome = cli("generate", "--model", "m", "--config", tmp_path / "a.toml")
    assert outcome.code == 2 and message in outcome.err


def test_another_encoding_is_named(cli, tmp_path):
    (tmp_path / "a.toml").write_text("samples = 3", encoding="utf-16")
    assert "is not UTF-8" in cli("generate", "--config", tmp_path / "a.toml").err


def test_brackets_dots_and_backslashes_in_texts_and_comments_are_no_nesting(tmp_path):
    text = "[" * 20 + ".a" * 20
    lines = [f"# {text}", f"a = '{text}\\'", f'b = "\\"{text}"', f'c = """\n"{text}""""', "d = {x = 0.1, y = 0.2}"]
    (tmp_path / "a.toml").write_text("\n".join(lines))
    expected = {"a": f"{text}\\", "b": f'"{text}', "c": f'"{text}"', "d": {"x": 0.1, "y": 0.2}}
    assert read_toml(tmp_path / "a.toml") == expected


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_deep_and_huge_files_are_refused_under_a_cap_on_memory(tmp_path):
    deep = ["a = " + "[" * 400_000, "a = " + "{b=" * 300_000, "a." * 400_000 + "a = 1", "[" + '"a" . ' * 99_000 + "a]"]
    for number, text in enumerate(deep):
        (tmp_path / f"{number}.toml").write_text(text)
    with (tmp_path / "huge.toml").open("wb") as file:
        file.truncate(2**31)
    script = """if True:
        import glob, resource
        resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28))
        from tunefork.cli.main import main
        assert {main(["generate", "--config", name]) for name in glob.glob("*.toml")} == {2}"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (done.stderr.count("nests more than 8 deep"), done.stderr.count("over 1,000,000 characters")) == (4, 1)
