"""Judging the text that a window got: is it noise, does it loop, does it lack punctuation?"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import regex
from rapidfuzz.distance import Indel

from sonant.decode.words import Span
from sonant.generation.seq2seq import Opening
from sonant.recognition.omissions import LIKELY, are_interjections
from sonant.recognition.vad import STEPS_PER_SECOND, Probabilities

# A mean log-probability, and a probability of no speech. These two are Radford et al.'s.
UNSURE, NO_SPEECH = -1.0, 0.6
# Fitted to every second clip of ESC-10's sounds, beside short words that the detector doubts.
_NOISE, _LEAST_SECONDS, _INTERJECTION_FACTOR = 0.2, 0.5, 2
# A phrase of this many words cannot be spoken with less than this for each.
_PHRASE, _LEAST_WORD_SECONDS = 5, 0.07
# So many words with no mark are in the style of unpunctuated subtitles. Thai and Lao have none.
_SENTENCE = 12
_MARK = regex.compile(r"\p{Terminal_Punctuation}|[\p{Thai}\p{Lao}]")
_WIDE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_LETTERS = regex.compile(r"[\p{L}\p{M}\p{N}]+")


def is_noise(words: Sequence[Span], speech: Probabilities, opening: Opening) -> bool:
    """Whether the detector and the model both doubt the words, and they are few for the sound.

    The model writes something for any sound, and large-v3 never gives its token for no speech.
    """
    # A repeat is no news to the model, so only the first of each word counts.
    distinct = {_bare(word): word.confidence for word in reversed(words) if word.is_spoken}
    if not (distinct and len(detected := np.sort(speech[speech > LIKELY]))):
        return True
    surprise = -np.log(np.maximum([*distinct.values()], 1e-4)).mean()
    surprise -= np.log(max(opening.languages.values(), default=1))
    surprise *= _INTERJECTION_FACTOR if are_interjections(distinct) else 1
    seconds_each = max(len(detected) / STEPS_PER_SECOND / len(distinct), _LEAST_SECONDS)
    doubt = 1 - detected[len(detected) // 2 :].mean()
    return bool(doubt * surprise * seconds_each > _NOISE)


def find_echoes(words: Sequence[Span], frame_seconds: float) -> set[int]:
    """The indices of words that repeat a phrase where the audio has no room for it.

    A sentence that is really spoken again has time of its own, and so is no echo.
    """
    phrases = _phrases(words)
    counts, echoes = Counter(phrases), set[int]()
    for n, phrase in reversed(list(enumerate(phrases))):
        seconds = (words[n + _PHRASE - 1].start - words[n].start) * frame_seconds
        if counts[phrase] > 1 and seconds < (_PHRASE - 1) * _LEAST_WORD_SECONDS:
            counts[phrase] -= 1  # One always stays.
            echoes.update(range(n, n + _PHRASE))
    return echoes


def repeats(words: Sequence[Span]) -> bool:
    """Whether a phrase comes three times. Only decoding its audio in parts tells if it was said."""
    return max(Counter(_phrases(words)).values(), default=0) >= 3


def copies(words: Sequence[Span], prompt: str) -> bool:
    """Whether the prompt has all these words, in this order."""
    return bool(words) and "".join(map(_bare, words)) in _letters(prompt)


def are_alike(first: Sequence[Span], second: Sequence[Span]) -> bool:
    """Whether two texts may be spellings of the same speech."""
    return (
        Indel.normalized_similarity(*("".join(map(_bare, each)) for each in (first, second))) > 0.4
    )


def lacks_punctuation(words: Sequence[Span]) -> bool:
    return len(words) >= _SENTENCE and not any(_MARK.search(word.word) for word in words)


def punctuated_example(words: Sequence[Span]) -> str:
    """A sentence of the last words. As a prompt it sets the style, whatever their language."""
    last = [word.word for word in words[-6:]]
    space, comma, stop = ("", "，", "。") if _WIDE.search("".join(last)) else (" ", ", ", ".")
    sentence = space.join(last[:2]) + comma + space.join(last[2:]) + stop
    return sentence[0].upper() + sentence[1:]


def _phrases(words: Sequence[Span]) -> list[tuple[str, ...]]:
    texts = list(map(_bare, words))
    return [tuple(texts[n : n + _PHRASE]) for n in range(len(words) - _PHRASE + 1)]


def _bare(word: Span) -> str:
    return _letters(word.word)


def _letters(text: str) -> str:
    return "".join(_LETTERS.findall(text)).casefold()
