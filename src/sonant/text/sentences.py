"""Splitting a text into sentences, and long sentences into pieces that a voice can say."""

import itertools
import math
import re
from collections.abc import Iterator

from sonant import checks
from sonant.text.abbreviations import LEADING, NUMBERING, ORDINARY_WORDS, TRAILING, follows_name

# Of Chinese and Japanese, the Indic scripts, Urdu, Arabic, Armenian, Ethiopic, Burmese and Khmer.
OTHER_STOPS = "。｡！।॥۔։።။។"
OTHER_QUESTION_MARKS = "？؟፧"
OTHER_COMMAS = "，、､；：،؛፣፤၊"

_UNSPACED = OTHER_STOPS + OTHER_QUESTION_MARKS
# French sets its closing quotation mark off with a space.
_END = re.compile(rf"([.!?…‽{_UNSPACED}]++)((?:[\"'”’»)\]」』）*_]|[“«](?= )| »(?!\w))*+)")
_LAST_WORD = re.compile(r"[\w.'’]*$")
_INITIALS = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]")
_CLAUSE_MARK = re.compile(rf"(?:[,;:.!?…]| -|--)[\"'”’»)\]]?(?= )|[—–{OTHER_COMMAS}]")
_SPACE = re.compile("(?= )")
_LIST_ITEM = re.compile(r"\n[ \t]{0,8}(?=[-*•] |\d{1,2}[.)] )")
# With a plain space, "5 100" may be two numbers, though "5 000" is not.
_THOUSANDS_SPACE = re.compile(r"(?<=\d)(?:[\u00a0\u2009\u202f](?=\d{3}\b)| (?=000\b))")
_LONGEST_ABBREVIATION = 12


def split_sentences(text: str, max_length: int) -> list[str]:
    """The sentences of `text` with single spaces, in pieces of at most `max_length` characters."""
    checks.count("max_length", max_length)
    return [
        sentence[piece]
        for sentence in whole_sentences(text)
        for piece in cut_evenly(sentence, max_length)
    ]


def whole_sentences(text: str) -> Iterator[str]:
    """The sentences of `text`, however long. A blank line or a list item ends one."""
    text = _LIST_ITEM.sub("\n\n", _THOUSANDS_SPACE.sub(",", text))
    lines = text.replace("\N{PARAGRAPH SEPARATOR}", "\n\n").splitlines()
    for _, group in itertools.groupby(lines, key=lambda line: not line.strip()):
        paragraph, start = " ".join(" ".join(group).split()), 0
        for found in _END.finditer(paragraph):
            if _ends_sentence(found):
                yield paragraph[start : found.end()].strip()
                start = found.end()
        if rest := paragraph[start:].strip():
            yield rest


def cut_evenly(sentence: str, max_length: int) -> Iterator[slice]:
    """Pieces of similar size, cut after a clause mark, else at a space, else anywhere."""
    start = 0
    while (remaining := len(sentence) - start) > max_length:
        size = math.ceil(remaining / math.ceil(remaining / max_length))
        # A cut leaves no scrap on either side of it, unless that would keep a word whole.
        low, high = start + size // 3, min(start + max_length, len(sentence) - size // 3)
        cuts = _cuts(_CLAUSE_MARK, sentence, low, high)
        cuts = cuts or _cuts(_SPACE, sentence, start + 1, start + max_length)
        end = min((abs(cut - start - size), cut) for cut in cuts or [start + size])[1]
        yield slice(start, end)
        start = end + (sentence[end] == " ")
    yield slice(start, len(sentence))


def _cuts(pattern: re.Pattern[str], sentence: str, low: int, high: int) -> list[int]:
    ends = (found.end() for found in pattern.finditer(sentence, low, high + 1))
    return [end for end in ends if end <= high]


def _ends_sentence(found: re.Match[str]) -> bool:
    marks, closers = found.groups()
    if marks[-1] in _UNSPACED:
        return True
    following = found.string[found.end() : found.end() + 4]
    if not following.startswith(" "):
        return False
    first = following.lstrip(" \"'“‘«([—–-")[:1]
    if first in (".", ",", ";", ":"):
        return False
    if closers or marks.endswith(("..", "…")):  # "Why?" he asked. Well... perhaps.
        return not first.islower()
    if marks != ".":
        return True
    before = _LAST_WORD.search(
        found.string, max(found.start() - _LONGEST_ABBREVIATION, 0), found.start()
    )
    word = before[0].lstrip("'’") if before else ""
    if word == "no":
        return True
    if word == "St" and follows_name(found):
        return first.isupper()
    if word.lower() in TRAILING or word in ORDINARY_WORDS or (len(word) == 1 and word.islower()):
        return first.isupper()
    if word.lower() in NUMBERING:
        return not first.isdigit()
    is_initial = len(word) == 1 and word.isupper() and (word != "I" or following[2:3] == ".")
    return not (is_initial or word.lower() in LEADING or _INITIALS.fullmatch(word))
