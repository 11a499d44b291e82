"""The language that a corpus names and, where it names none, whether its texts are English."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

import regex

# ISO 639's codes for an undetermined language, several, an uncoded one and none; and a usual "unk".
_NO_LANGUAGE = ("und", "mul", "mis", "zxx", "unk")
# Withdrawn codes, of which Whisper's own tools still use "jw"; and Bokmål and Filipino, which
# models count as Norwegian and Tagalog.
_SYNONYMS = {"in": "id", "iw": "he", "ji": "yi", "jw": "jv", "nb": "no", "nob": "no", "fil": "tl"}
_WHISPERS_NAMES = {"hawaiian": "haw", "myanmar": "my", "nynorsk": "nn"}
_TAG = re.compile(r"([a-z]{2,3})(?:[-_.@]\S*)?")

# Frequent in English, and rare in other languages: so not "is", "to", "was", "of" or "one".
_ENGLISH_WORDS = frozenset(
    """the and that you with his this she they from which would there their what were when your
    been could should him them then than these those who how why where about into just like know
    very some any our out its it's i'm don't can't didn't that's does did has because after before
    only other people please thank yes up down going said good new now much many every it not can
    but two three four five seven eight nine eleven twelve twenty thirty forty fifty hundred
    """.split()  # noqa: SIM905
)
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}']+")
_LATIN = regex.compile(r"\p{Latin}")
_OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)
# English prose has about a third of its words from that list, and another language next to none.
_ENGLISH_SHARE = 0.1
# A shorter text may lack them by chance, so it takes an accented letter to show another language.
_TELLING_WORDS = 12
# So few texts do not make a corpus a mixed one.
_STRAY_SHARE = 0.15


@functools.lru_cache(maxsize=1 << 10)
def parse_language(label: str) -> str | None:
    """The shortest ISO 639 code: "en" for "EN", "en_US", "eng" and "English". Else None."""
    label = label.strip().lower()
    if not (tag := _TAG.fullmatch(label)):
        return _codes_by_name().get(_bare_name(label))
    if len(code := _SYNONYMS.get(tag[1], tag[1])) == 2:
        return code
    from langcodes import Language  # Its tables take a tenth of a second to load.

    return None if code in _NO_LANGUAGE else Language.get(code).prefer_macrolanguage().language


def is_language(label: str) -> bool:
    """Whether it names a registered language, as "cs" does and "cz" does not."""
    from langcodes import tag_is_valid

    return bool(code := parse_language(label)) and tag_is_valid(code or "")


def find_english(texts: Sequence[str]) -> list[bool]:
    """Which texts of one corpus are English, by their script and their commonest words.

    A short text cannot tell, so all those in the Latin script go with the great majority. Only in
    a corpus that has none is each text judged alone.
    """
    is_latin = [len(_OTHER_SCRIPT.findall(text)) <= len(_LATIN.findall(text)) for text in texts]
    votes = [_vote(text) if latin else None for text, latin in zip(texts, is_latin, strict=True)]
    counts = Counter(votes)
    strays = _STRAY_SHARE * (counts[True] + counts[False])
    if counts[True] <= max(strays, _STRAY_SHARE * sum(is_latin)):
        return [False] * len(texts)
    return is_latin if counts[False] <= strays else [bool(vote) for vote in votes]


def _vote(text: str) -> bool | None:
    """Whether a text is English, or None if it does not show."""
    words = _WORD.findall(text.lower().replace("’", "'"))
    found = sum(word in _ENGLISH_WORDS for word in words)
    if found:
        return found >= _ENGLISH_SHARE * len(words) or None
    return False if len(words) >= _TELLING_WORDS or not "".join(words).isascii() else None


@functools.cache
def _codes_by_name() -> dict[str, str]:
    """Lhotse and FLEURS give a language's English name, which the IANA registry has."""
    from langcodes.registry_parser import parse_registry

    return (
        {
            _bare_name(name): entry["Subtag"]
            for entry in parse_registry()
            if entry["Type"] == "language"
            and len(entry["Subtag"]) == 2
            and "Deprecated" not in entry
            for name in entry["Description"]
        }
        | {"mandarin": "zh", "mandarin chinese": "zh", "cantonese": "yue", "farsi": "fa"}
        | _WHISPERS_NAMES
    )


def _bare_name(name: str) -> str:
    """The registry's "Modern Greek (1453-)" is "greek"."""
    return name.partition("(")[0].strip().lower().removeprefix("modern ")
