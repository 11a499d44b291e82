import re

import pytest

from sonant.errors import UsageError
from sonant.text import lexicon
from sonant.text.lexicon import lexicon_text, read_lexicon

CLEAN = {"café": ("K", "AE0", "F", "EY1"), "don't": ("D", "OW1", "N", "T")}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "words.dict"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_lexicon(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        ";;; # A comment\nCAFÉ  K AE0 F EY1\nCAFÉ(1)  K AH0 F EY1\nDON'T  D OW1 N T\n",
        "# A comment\ncafé K AE0 F EY1 # place, french\ndon't D OW1 N T\ndon't(2) D OW1 N",
        "\ufeffcafé\tK AE0 F EY1\t\r\n\r\n\ufeff don’t \t D OW1 N T\r\n",
        "cafe\u0301\tK\tAE0\tF\tEY1\rdon't\tD\tOW1\tN\tT\rDon't\tD\tAH0\tN\r",
    ],
)
def test_the_usual_forms_give_the_first_pronunciations(read, content):
    assert read(content) == CLEAN


def test_what_is_written_is_read_back(read):
    entries = read(
        ';SEMI-COLON  S EH1\n#HASH-MARK  HH AE1\n"QUOTE  K W\n(PAREN  P ER0\n,COMMA  K AA1\n'
        "church\tt͡ʃ ɜː t͡ʃ\nneuf n 9 f\n装 zhuang1\n"
    )
    assert list(entries)[:5] == [";semi-colon", "#hash-mark", '"quote', "(paren", ",comma"]
    assert entries["church"] == ("t͡ʃ", "ɜː", "t͡ʃ")
    assert read(lexicon_text(entries)) == entries


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("hello", "has no phonemes"),
        ("hello # to do", "has no phonemes"),
        ("hello,HH AH0", "part of a table"),
        ("hello;HH AH0", "part of a table"),
        ('"hello"\t"HH AH0"', "part of a table"),
        ('hello\t"HH AH0"', "not a phoneme"),
        ("hello: HH AH0", "part of a table"),
        ("hello:(2) HH AH0", "part of a table"),
        (";(2) S EH1 M IY0", "starts a comment"),
        ("hello = HH AH0", "not a phoneme"),
        ("hello HH, AH0", "not a phoneme"),
        ("hello\t/həˈloʊ/", "not a phoneme"),
        ("hello\t0.99\t0.1\t1.0\t1.0\tHH AH0", "probabilities"),
        ("hello 1.0 HH AH0", "probabilities"),
        ("hello\t1\tHH AH0", "more than two columns"),
        ("new york\tN UW1 Y AO1 R K", "more than one word"),
        ("It was a sentence", "not a phoneme"),
        ("h\0i\0 \0H\0H\0", "UTF-8"),
        ("hello" + " AH0" * 300, "longer than"),
    ],
)
def test_a_line_that_would_be_misread_is_named(read, line, fault):
    with pytest.raises(UsageError, match=rf"words\.dict, line 2: .*{fault}"):
        read(f"a AH0\n{line}\n")


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("", "no pronunciations"),
        (";;; Nothing\n\n", "no pronunciations"),
        ("Word\tIPA\na\tə\n", "line 1: remove this heading"),
        ("DÉJÀ  D EY1".encode("latin-1"), "iconv"),
        ("a AH0".encode("utf-16"), "not UTF-8"),
        ("hello həloʊ\nworld wɝld\n", "no spaces between"),
        ("a 1 AH0\nan 1 AE1 N\n", "a number after it"),
        ("".join(f"w{n} p{n}\n" for n in range(1001)), "different phonemes"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_lexicon_is_named(read, content, fault):
    with pytest.raises(UsageError, match=rf"words\.dict.*{fault}"):
        read(content)


def test_a_missing_or_huge_file_is_named(read, tmp_path, monkeypatch):
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(UsageError, match=re.escape(str(path))):
            read_lexicon(path)
    monkeypatch.setattr(lexicon, "MAX_LEXICON_BYTES", 10)
    with pytest.raises(UsageError, match="more than 10 bytes"):
        read("a AH0\n" * 2)
