"""What to say for a word that a lexicon lacks, or a symbol that a voice never saw."""

import unicodedata

from sonant.text.lexicon import Lexicon

# Latin letters that Unicode does not take apart.
_BASES = str.maketrans(
    {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ı": "i"}
)
_SIBILANTS = ("S", "Z", "SH", "ZH", "CH", "JH")
_VOICELESS = ("P", "T", "K", "F", "TH")


def base_letters(text: str) -> str:
    """`text` without accents and ligatures."""
    apart = unicodedata.normalize("NFKD", text).lower().translate(_BASES)
    return "".join(each for each in apart if not "\u0300" <= each <= "\u036f")


def look_up(word: str, lexicon: Lexicon) -> tuple[str, ...] | None:
    """The phonemes of `word`, of it without its accents or full stop, or of a possessive."""
    if found := lexicon.get(word) or lexicon.get(word.rstrip(".")):
        return found
    if found := lexicon.get(base_letters(word)):
        return found
    if word.endswith("'s") and (stem := lexicon.get(word[:-2])):
        return _possessive(stem)
    return None


def other_stresses(phoneme: str) -> list[str]:
    """An ARPAbet vowel with each stress, the strongest first, and with none."""
    bare = phoneme.rstrip("012")
    return [bare + stress for stress in ("1", "2", "0", "")] if bare.isupper() else []


def _possessive(stem: tuple[str, ...]) -> tuple[str, ...] | None:
    """The rule is English's, in ARPAbet, so it is for lexicons whose phonemes could be that."""
    if not all(each.isascii() and each.isupper() for each in stem):
        return None
    if stem[-1] in _SIBILANTS:
        return (*stem, "IH0" if any(each[-1].isdigit() for each in stem) else "IH", "Z")
    return (*stem, "S" if stem[-1] in _VOICELESS else "Z")
