import pytest

from tunefork import TuneforkError

TEXTS = [
    ("gb18030", "很快，好吃"),
    ("gb18030", "a good phone 好"),
    ("gb18030", "很 好 吃 不 错"),
    ("gb18030", "這部電影非常好看，值得推薦。"),
    ("cp950", "這部電影非常好看，值得推薦。"),
    ("cp932", "とても面白い映画でした。"),
    ("cp949", "정말 재미있는 영화였어요"),
    ("cp1252", "Le résumé était très créatif"),
    ("cp1252", "Une idée créée l’été"),
    ("cp1252", "Schöne Grüße – “5 €”"),
    ("mac_roman", "Le café était très mauvais à Noël"),
    ("cp1251", "Это очень хороший фильм и я советую его всем своим друзьям"),
    ("utf-16-le", "Le café"),
    ("utf-16-be", "很快，好吃"),
]


@pytest.mark.parametrize("encoding, text", TEXTS)
def test_a_short_file_in_another_encoding_is_read_and_the_guess_is_stated(rows_of, capsys, encoding, text):
    assert rows_of("a.csv", f"label,text\n1,{text}\n".encode(encoding)) == [{"label": "1", "text": text}]
    assert f"as {encoding}" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_utf8_and_marked_files_need_no_note(rows_of, capsys, encoding):
    assert rows_of("a.txt", "很好 é 🎨\n".encode(encoding)) == [{"text": "很好 é 🎨"}]
    assert capsys.readouterr().err == ""


def test_chinese_utf16_without_a_mark_is_known_by_its_line_ends(rows_of):
    lines = ["送餐速度很快味道也很好", "等了两个小时菜都凉了", "分量很足下次还会再来"]
    assert rows_of("a.txt", "\n".join(lines).encode("utf-16-le")) == [{"text": line} for line in lines]


def test_one_foreign_byte_far_into_a_file_is_found_before_reading(rows_of, capsys):
    assert rows_of("a.txt", b"plain words\n" * 50_000 + b"caf\xe9\n")[-1] == {"text": "café"}
    assert "line 50,001" in capsys.readouterr().err


def test_a_latin_line_in_a_utf8_file_does_not_spoil_the_others(rows_of, capsys):
    rows = rows_of("a.txt", "很快，好吃\n".encode() + b"caf\xe9\n")
    assert rows == [{"text": "很快，好吃"}, {"text": "café"}]
    assert "stray bytes, the first on line 2" in capsys.readouterr().err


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
