import re
from pathlib import Path

import pytest

from tunefork import TuneforkError

TEXTS = [
    ("gb18030", "很快，好吃"),
    ("gb18030", "a good phone 很好用"),
    ("gb18030", "很 好 吃 不 错"),
    ("gb18030", "這部電影非常好看，值得推薦。"),
    ("cp950", "這部電影非常好看，值得推薦。"),
    ("cp932", "とても面白い映画でした。"),
    ("cp949", "정말 재미있는 영화였어요"),
    ("cp1252", "Le résumé était très créatif"),
    ("cp1252", "Une idée créée l’été"),
    ("cp1252", "Schöne Grüße – “5 €”"),
    ("mac_roman", "Le café était très mauvais à Noël"),
    ("cp1250", "Obsługa była miła, ale zupa zimna i za słona"),
    ("cp1254", "Yemekler çok soğuktu, hiç beğenmedim, şikayetçiyim"),
    ("cp1251", "Это очень хороший фильм и я советую его всем своим друзьям"),
    ("utf-16-le", "Le café"),
    ("utf-16-be", "很快，好吃"),
]


@pytest.mark.parametrize("encoding, text", TEXTS)
def test_a_short_file_in_another_encoding_is_read_and_the_guess_is_stated(rows_of, capsys, encoding, text):
    assert rows_of("a.csv", f'label,text\n1,"{text}"\n'.encode(encoding)) == [{"label": "1", "text": text}]
    stated = re.search(r"is read as (\S+)\. ", capsys.readouterr().err)[1]
    assert text.encode(encoding).decode(stated) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_utf8_and_marked_files_need_no_note(rows_of, capsys, encoding):
    assert rows_of("a.txt", "很好 é 🎨\n".encode(encoding)) == [{"text": "很好 é 🎨"}]
    assert capsys.readouterr().err == ""


def test_english_from_windows_with_one_sign_is_not_taken_for_dos_text(rows_of):
    reviews = (Path(__file__).parents[2] / "examples" / "reviews.csv").read_bytes()
    rows = rows_of("a.csv", reviews + '"We liked the Tesco® there.",positive\n'.encode("cp1252"))
    assert rows[-1]["content"] == "We liked the Tesco® there."


def test_chinese_utf16_without_a_mark_is_known_by_its_line_ends(rows_of):
    lines = ["送餐速度很快味道也很好", "等了两个小时菜都凉了", "分量很足下次还会再来"]
    assert rows_of("a.txt", "\n".join(lines).encode("utf-16-le")) == [{"text": line} for line in lines]


@pytest.mark.parametrize("encoding, text", [("cp1252", "a crème brûlée"), ("gbk", "送餐速度很快，味道也很好")])
def test_a_foreign_line_far_into_a_file_decides_its_encoding(rows_of, encoding, text):
    assert rows_of("a.txt", b"these are plain words\n" * 30_000 + text.encode(encoding))[-1] == {"text": text}


@pytest.mark.parametrize(
    "content, line",
    [
        ("很快，好吃\n".encode() + b"caf\xe9\n", 2),
        ("it’s fine\nok\n".encode("utf-8-sig") + b"fi\xffne\n", 3),
        ("送餐速度很快，味道也很好，下次还会再来\n".encode().replace("快".encode(), b"\xe5?\xab"), 1),
        ("très bon\n".encode() * 40_000 + b"\xc3", 40_001),
    ],
    ids=["joined", "marked", "one line", "cut short"],
)
def test_utf8_with_a_damaged_byte_is_refused_and_not_read_in_a_code_page(rows_of, content, line):
    with pytest.raises(TuneforkError, match=f"is UTF-8 text, except on line {line:,}"):
        rows_of("a.txt", content)


def test_a_named_encoding_wins_and_is_held_to(rows_of):
    assert rows_of("a.txt", "vřele".encode("cp1250"), encoding="windows-1250") == [{"text": "vřele"}]
    assert rows_of("a.txt", "\ufeffword", encoding="UTF8") == [{"text": "word"}]
    with pytest.raises(TuneforkError, match=r"not utf-8 text \(line 2\)"):
        rows_of("a.txt", b"fine\ncaf\xe9\n", encoding="utf-8")


@pytest.mark.parametrize("encoding", ["klingon", "base64"])
def test_an_unknown_encoding_is_refused(rows_of, encoding):
    with pytest.raises(TuneforkError, match="unknown encoding"):
        rows_of("a.txt", "word", encoding=encoding)


def test_a_binary_file_is_not_read_as_text(rows_of):
    with pytest.raises(TuneforkError, match="neither text nor"):
        rows_of("a.csv", bytes(range(256)) * 8)
