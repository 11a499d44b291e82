"""Pronunciation lexicons: reading the CMU dictionary's format, and looking words up."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from sonant.errors import UsageError

Lexicon = Mapping[str, tuple[str, ...]]

# The CMU dictionary has 3.7 MB, lines of up to 109 characters, and 69 phonemes with their stress.
MAX_LEXICON_BYTES = 50_000_000
MAX_LINE_CHARACTERS = 1_000
MAX_PHONEMES = 1_000

_FORMAT = "Write a word and then its phonemes on each line, with spaces: HELLO  HH AH0 L OW1"
# One semicolon or hash with letters after it starts a word: ;SEMI-COLON, #HASH-MARK.
_COMMENT = re.compile(r"^#+(?:\s|$)|^##|^#\S*$|^;\s|\s#|;;;")
_VARIANT = re.compile(r"(?<=.)(?:\(\d+\))+$")
_NOT_A_WORD = re.compile(r'.[;|=]|.,(?!\d)|.:$|^".*"$')
# X-SAMPA writes vowels as single digits, and pinyin has syllables such as zhuang1.
_NUMBER = re.compile(r"-?\d*[.,]\d+(?:[eE]-?\d+)?|\d\d+")
_NOT_A_PHONEME = re.compile(r'[,;|]|^[/\[(]|^[=:]$|."$|[A-Za-z]{6}(?!\d)')
# Latin letters that Unicode does not decompose.
_BASES = str.maketrans(
    {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ı": "i"}
)
_SIBILANTS = ("S", "Z", "SH", "ZH", "CH", "JH")
_VOICELESS = ("P", "T", "K", "F", "TH")


def read_lexicon(path: Path) -> Lexicon:
    """The first pronunciation of each word, by its lower-case spelling in NFC."""
    lexicon: dict[str, tuple[str, ...]] = {}
    inventory: dict[str, str] = {}
    for number, line in _lines(path):
        word, *phonemes = line.split()
        word = _VARIANT.sub("", word)
        if fault := _fault(line, word, phonemes, inventory):
            raise UsageError(f"{path}, line {number}: {fault} {_FORMAT}")
        word = word.replace("İ", "i").replace("’", "'").lower()
        shared = tuple(map(inventory.setdefault, phonemes, phonemes))
        lexicon.setdefault(unicodedata.normalize("NFC", word), shared)
    if not lexicon:
        raise UsageError(f"{path} has no pronunciations. {_FORMAT}")
    _check_columns(path, lexicon)
    return lexicon


def lexicon_text(lexicon: Lexicon) -> str:
    """The content of a file that `read_lexicon` reads back as `lexicon`."""
    return "".join(f"{word} {' '.join(phonemes)}\n" for word, phonemes in lexicon.items())


def look_up(word: str, lexicon: Lexicon) -> tuple[str, ...] | None:
    """The phonemes of `word`, of it without its accents or full stop, or of a possessive."""
    if found := lexicon.get(word) or lexicon.get(word.rstrip(".")):
        return found
    if found := lexicon.get(base_letters(word)):
        return found
    if word.endswith("'s") and (stem := lexicon.get(word[:-2])):
        return _possessive(stem)
    return None


def stress_variants(phoneme: str) -> list[str]:
    """An ARPAbet vowel with each stress, the strongest first, and with none."""
    bare = phoneme.rstrip("012")
    return [bare + stress for stress in ("1", "2", "0", "")] if bare.isupper() else []


def base_letters(text: str) -> str:
    """`text` without accents and ligatures."""
    decomposed = unicodedata.normalize("NFKD", text).lower().translate(_BASES)
    return "".join(each for each in decomposed if not "\u0300" <= each <= "\u036f")


def _possessive(stem: tuple[str, ...]) -> tuple[str, ...] | None:
    """The English rule, in ARPAbet. None if the stem's phonemes cannot be ARPAbet."""
    if not all(each.isascii() and each.isupper() for each in stem):
        return None
    if stem[-1] in _SIBILANTS:
        return (*stem, "IH0" if any(each[-1].isdigit() for each in stem) else "IH", "Z")
    return (*stem, "S" if stem[-1] in _VOICELESS else "Z")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_LEXICON_BYTES + 1)
        if len(content) > MAX_LEXICON_BYTES:
            raise UsageError(
                f"{path} has more than {MAX_LEXICON_BYTES:,} bytes. Keep its commonest words."
            )
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Give the path of a lexicon.") from error
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path} is not UTF-8 text. Unpack it, save it as UTF-8, or convert it: "
            "iconv -f ITS_ENCODING -t UTF-8 IN > OUT (cmudict-0.7b is in LATIN1)"
        ) from error
    for number, line in enumerate(text.splitlines(), start=1):
        if "\0" in line:
            raise UsageError(f"{path}, line {number}: holds NUL characters. Save it as UTF-8.")
        if len(line) > MAX_LINE_CHARACTERS:
            raise UsageError(
                f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters. {_FORMAT}"
            )
        # Joining files leaves their byte-order marks at the starts of lines.
        line = line.replace("\N{BYTE ORDER MARK}", "").replace("\N{ZERO WIDTH SPACE}", "").strip()
        if ("#" in line or ";" in line) and (comment := _COMMENT.search(line)):
            line = line[: comment.start()].strip()
        if line:
            yield number, unicodedata.normalize("NFC", line)


def _fault(line: str, word: str, phonemes: list[str], inventory: Mapping[str, str]) -> str | None:
    """Why a line is not an entry, given the phonemes of the lines before it."""
    if _NOT_A_WORD.search(word):
        return f"{word[:60]!r} looks like part of a table, not a word."
    if _COMMENT.match(f"{word} "):
        return f"{word[:60]!r} starts a comment, so it cannot be a word."
    if not phonemes:
        return f"{word[:60]!r} has no phonemes."
    if not inventory and word.lower() in ("word", "words") and len(phonemes) == 1:
        return "remove this heading."
    new = [phoneme for phoneme in phonemes if phoneme not in inventory]
    for phoneme in new:
        if _NUMBER.fullmatch(phoneme):
            return f"{phoneme[:60]} is a number. Remove the columns of probabilities or counts."
        if _NOT_A_PHONEME.search(phoneme) or not phoneme.isprintable():
            return f"{phoneme[:60]!r} is not a phoneme."
    if new and len(inventory) + len(set(new)) > MAX_PHONEMES:
        return f"{new[-1][:60]!r} makes more than {MAX_PHONEMES:,} different phonemes."
    if "\t" in line or "  " in line:
        first, *others = re.split(r"\t\s*" if "\t" in line else "  +", line)
        if " " in first.strip() and phonemes[0] not in inventory:
            return f"{first[:60]!r} is more than one word."
        if "\t" in line and 1 < len(others) < len(phonemes):
            return "there are more than two columns."
    return None


def _check_columns(path: Path, lexicon: Lexicon) -> None:
    """Refuse wrong formats that no single line gives away."""
    if len(lexicon) < 2:
        return
    if all(each[0].isdigit() for each in lexicon.values()):
        raise UsageError(f"Each word of {path} has a number after it. {_FORMAT}")
    longer = [each for word, each in lexicon.items() if len(word) > 3]
    if sum(len(each) == 1 and len(each[0]) > 3 for each in longer) > len(longer) / 2:
        raise UsageError(f"The phonemes of {path} have no spaces between them. {_FORMAT}")
