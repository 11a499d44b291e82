"""The normalisers that belong to no model, with which any two systems can be scored alike."""

import functools
import unicodedata
import warnings
from collections.abc import Callable

import regex

from sonant.text.normalizer import Normalizer
from sonant.text.scoring import WORD_BREAK

# An emoji may be several symbols with joiners, which elsewhere are part of the spelling.
_SYMBOLS = regex.compile(r"\p{S}[\p{S}\p{M}\N{ZERO WIDTH JOINER}]*")
_SELECTORS = regex.compile(r"\p{Variation_Selector}+")
# A character, with its marks, of a script that puts no spaces between words.
_UNSPACED = regex.compile(
    r" ?((?!\d)[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
    r"[\p{M}\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}]*) ?"
)
# The library expands these too. The leaderboard does not, and "cause" is a word of its own.
_EXTRA_CONTRACTIONS = (r"\bkinda\b", r"\bsorta\b", r"\bdunno\b", r"\bcause\b")


def normalize_english(text: str) -> str:
    """Whisper's English normaliser (Radford et al., 2022), as the Open ASR leaderboard uses it."""
    return " ".join(_english_normalizer()(text).split())


def normalize_basic(text: str, language: str | None = None) -> str:
    """Lower case in Unicode NFKC, with no tags, punctuation or symbols, in any script.

    Unlike Whisper's basic normaliser, it keeps the marks that are vowels and tones in Indic
    scripts and Thai, and apostrophes inside words. In a script that is written without spaces, any
    spaces go, and each character becomes a word, with a `WORD_BREAK` on either side.
    """
    fold = Normalizer(turkish_i=language in ("tr", "az"), keep_symbols=False)
    # NFKC comes late, or an acute accent that stands for an apostrophe would become a space.
    text = _SELECTORS.sub("", _SYMBOLS.sub(" ", fold(text)))
    text = _UNSPACED.sub(rf"{WORD_BREAK}\1{WORD_BREAK}", fold(unicodedata.normalize("NFKC", text)))
    return text.replace(WORD_BREAK * 2, WORD_BREAK).strip()


@functools.cache
def _english_normalizer() -> Callable[[str], str]:
    with warnings.catch_warnings():
        # A docstring of the library has one, of which Python warns if it was installed uncompiled.
        warnings.filterwarnings("ignore", ".*invalid escape sequence")
        from whisper_normalizer.english import EnglishTextNormalizer

    normalizer = EnglishTextNormalizer()
    normalizer.replacers = {
        old: new for old, new in normalizer.replacers.items() if old not in _EXTRA_CONTRACTIONS
    }
    return normalizer
