"""Where sentences and clauses end.

A sentence ends at a stop and any closing quotes or brackets, unless the context shows that it goes
on. `SentenceRule` is that definition. Its three uses differ in what else they have to go by:

- `FOR_SYNTHESIS` has only the text, so it knows English abbreviations by name. Its variant for
  other languages goes by their form.
- `FOR_SEGMENTS`, which subtitles use too, does not know the language. It goes on after anything
  that may be an abbreviation or an ordinal, unless `ends_spoken_sentence` finds a pause there.
- `FOR_ALIGNMENT` only proposes places for the audio to confirm, so every stop counts.
"""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator

import regex

from sonant.text.abbreviations import LEADING, NUMBERING, ORDINARY_WORDS, TRAILING, follows_name

# Of Chinese and Japanese, the Indic scripts, Urdu, Arabic, Armenian, Ethiopic, Burmese and Khmer.
OTHER_STOPS = "。｡！।॥۔։።။។"
OTHER_QUESTION_MARKS = "？؟፧"
OTHER_COMMAS = "，、､；：،؛፣፤၊"

_QUOTES_AND_BRACKETS = r"[\p{Pe}\p{Pf}\p{Pi}\"' ]*"
_CLAUSE_END = regex.compile(r"[\p{Terminal_Punctuation}\p{Pd}\p{Pe}…]" + _QUOTES_AND_BRACKETS + "$")
# A pause this long after what may be an abbreviation shows that its stop ends the sentence too.
_SENTENCE_PAUSE_SECONDS = 0.25
# After one this long, either a stop or a capital is enough: a model may leave out the other.
_CLEAR_PAUSE_SECONDS = 0.8
# European abbreviations that a name, a noun or a number follows, and that have a vowel.
_LEADING = """
    prof profa univ ing dott doc mons sra srta dra sig avv mme mlle mevr av avda ul abs art ca cca
    inkl evtl sog tel dipl mag capt col gen gov rev messrs dna ул им проф акад ген тов стр рис пр
    καθ αρ αγ οδ σελ
"""
_SHORT_FORM = regex.compile(
    rf"""\p{{P}}*(?:
        \p{{LC}} | (?:\p{{LC}}{{1,2}}\.)+\p{{LC}}{{1,2}}          # Initials, "e.g." and "z.B.".
    |   [B-DF-HJ-NP-TV-XZ]?[b-df-hj-np-tv-xz]{{1,4}}        # No vowel: "Mrs.", "bzw.",
    |   (?i:[бвгджзклмнпрстфхцчшщ]{{2,3}}|[βγδζθκλμνξπρστφχψ]{{2,3}})  # "гг." and "Δρ.".
    |   (?=\p{{L}}\p{{Ll}})(?i:{"|".join(_LEADING.split())})
    |   \d{{1,2}}                                          # An ordinal, in much of Europe.
    )\.""",
    regex.VERBOSE,
)
_NUMBER_SIGN = regex.compile(rf"\p{{P}}*(?i:{'|'.join(NUMBERING)})\.")
# A Greek question ends in a semicolon.
_GREEK_QUESTION = regex.compile(r"(?r)\p{Greek}\p{M}*[»)]? ?[;\u037e]" + _QUOTES_AND_BRACKETS + "$")
_TRAILING_MARK = regex.compile(r"[\p{Terminal_Punctuation}\p{Pe}\p{Pf}…%]+")
_LAST_WORD = re.compile(r"[\w.'’]*$")
_LONGEST_ABBREVIATION = 12
_INITIALS = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]")
_LIST_ITEM = re.compile(r"\n[ \t]{0,8}(?=[-*•] |\d{1,2}[.)] )")
_AFTER_CLAUSE = re.compile(rf"(?:[,;:.!?…]| -|--)[\"'”’»)\]]?(?= )|[—–{OTHER_COMMAS}]")
_AFTER_WORD = re.compile("(?= )")


@dataclasses.dataclass(frozen=True)
class SentenceRule:
    """How one use tells where a sentence ends.

    Attributes:
        stops: The marks that can end a sentence, as the inside of a character class.
        closers: A pattern for what may follow them and still belong to the sentence.
        goes_on: Whether the sentence continues, given a match of both and the text after it.
    """

    stops: str
    closers: str
    goes_on: Callable[[regex.Match, str], bool]

    def has_stop(self, word: str) -> bool:
        """Whether `word` ends in a stop, even if that is only an abbreviation's."""
        return bool(self._final_ending.search(word))

    def ends_sentence(self, word: str, next_word: str = "") -> bool:
        """Whether a sentence ends between two words."""
        ending = self._final_ending.search(word)
        return bool(ending) and not self.goes_on(ending, f" {next_word}")

    @functools.cached_property
    def ending(self) -> regex.Pattern:
        """Matches a run of stops, and their closers."""
        return regex.compile(f"([{self.stops}]++)({self.closers})")

    @functools.cached_property
    def _final_ending(self) -> regex.Pattern:
        return regex.compile(f"(?r){self.ending.pattern}$")


def looks_abbreviated(word: str) -> bool:
    """Whether `word` has the form of "Mr.", "J.", "e.g." or the German ordinal "3."."""
    return bool(_SHORT_FORM.fullmatch(word))


def is_capitalized(word: str) -> bool:
    """Whether `word` starts with a capital, and is not written in capitals."""
    return word[:1].isupper() and word[1:2].islower()


def is_trailing_mark(word: str) -> bool:
    """Whether `word` is only punctuation that belongs to the word before, as French "?" does."""
    return bool(_TRAILING_MARK.fullmatch(word))


def ends_spoken_sentence(word: str, next_word: str, pause_seconds: float) -> bool:
    """Whether a sentence ends between two timed words, which have this pause between them."""
    if pause_seconds >= _CLEAR_PAUSE_SECONDS and (
        FOR_SEGMENTS.has_stop(word) or (is_capitalized(next_word) and not ends_clause(word))
    ):
        return True
    if next_word[:1].islower():
        return False
    if looks_abbreviated(word):
        return pause_seconds >= _SENTENCE_PAUSE_SECONDS or next_word.startswith(("¿", "¡"))
    return FOR_SEGMENTS.ends_sentence(word, next_word) or bool(_GREEK_QUESTION.search(word))


def ends_clause(word: str) -> bool:
    """Whether `word` ends in a comma, a dash, a bracket or the like, in any script."""
    return bool(_CLAUSE_END.search(word))


def _goes_on_by_form(ending: regex.Match, following: str) -> bool:
    word, initial = ending.string, following[1:2]
    is_numbered = initial.isdigit() and bool(_NUMBER_SIGN.fullmatch(word))
    return is_numbered or looks_abbreviated(word) or initial.islower()


def _goes_on_in_english(ending: regex.Match, following: str) -> bool:
    stops, closers = ending.groups()
    if stops[-1] in OTHER_STOPS + OTHER_QUESTION_MARKS:  # These need no space after them.
        return False
    initial = following.lstrip(" \"'“‘«([—–-")[:1]
    if not following.startswith(" ") or initial in (".", ",", ";", ":"):
        return True
    if closers or stops.endswith(("..", "…")):  # "Why?" he asked. Well... perhaps.
        return initial.islower()
    if stops != ".":
        return False
    text, stop = ending.string, ending.start()
    before = _LAST_WORD.search(text, max(stop - _LONGEST_ABBREVIATION, 0), stop)
    word = before[0].lstrip("'’") if before else ""
    if word == "no":
        return False
    is_street = word == "St" and follows_name(text, stop)
    is_small_letter = len(word) == 1 and word.islower()
    if is_street or is_small_letter or word.lower() in TRAILING or word in ORDINARY_WORDS:
        return not initial.isupper()
    if word.lower() in NUMBERING:
        return initial.isdigit()
    is_initial = len(word) == 1 and word.isupper() and (word != "I" or following[2:3] == ".")
    return is_initial or word.lower() in LEADING or bool(_INITIALS.fullmatch(word))


def _goes_on_in_any_language(ending: regex.Match, following: str) -> bool:
    before = ending.string[max(ending.start() - _LONGEST_ABBREVIATION, 0) : ending.end()]
    return looks_abbreviated(before.rpartition(" ")[2]) or _goes_on_in_english(ending, following)


FOR_SYNTHESIS = SentenceRule(
    stops=".!?…‽" + OTHER_STOPS + OTHER_QUESTION_MARKS,
    # French sets its closing quotation mark off with a space.
    closers=r"(?:[\"'”’»)\]」』）*_]|[“«](?= )| »(?![\p{L}\p{N}_]))*+",
    goes_on=_goes_on_in_english,
)
FOR_SYNTHESIS_IN_ANY_LANGUAGE = dataclasses.replace(FOR_SYNTHESIS, goes_on=_goes_on_in_any_language)
FOR_SEGMENTS = SentenceRule(
    stops=r"\p{Sentence_Terminal}…", closers=_QUOTES_AND_BRACKETS, goes_on=_goes_on_by_form
)
FOR_ALIGNMENT = SentenceRule(
    stops=".!?…。！？؟।", closers=r"[^\p{L}\p{N}_]{0,7}", goes_on=lambda ending, following: False
)


def split_sentences(text: str, rule: SentenceRule = FOR_SYNTHESIS) -> Iterator[str]:
    """The sentences to synthesise, with single spaces. A blank line or a list item ends one too."""
    lines = _LIST_ITEM.sub("\n\n", text).replace("\N{PARAGRAPH SEPARATOR}", "\n\n").splitlines()
    for _, group in itertools.groupby(lines, key=lambda line: not line.strip()):
        paragraph, start = " ".join(" ".join(group).split()), 0
        for ending in rule.ending.finditer(paragraph):
            end = ending.end()
            if not rule.goes_on(ending, paragraph[end : end + 4]):
                yield paragraph[start:end].strip()
                start = end
        if rest := paragraph[start:].strip():
            yield rest


def split_evenly(sentence: str, max_length: int) -> Iterator[slice]:
    """Chunks of similar length, cut after a clause, or else at a space, or else anywhere."""
    start = 0
    while (remaining := len(sentence) - start) > max_length:
        size = math.ceil(remaining / math.ceil(remaining / max_length))
        # A cut leaves no very short chunk on either side, unless that would keep a word whole.
        low, high = start + size // 3, min(start + max_length, len(sentence) - size // 3)
        cuts = _find_cuts(_AFTER_CLAUSE, sentence, low, high)
        cuts = cuts or _find_cuts(_AFTER_WORD, sentence, start + 1, start + max_length)
        end = min((abs(cut - start - size), cut) for cut in cuts or [start + size])[1]
        yield slice(start, end)
        start = end + (sentence[end] == " ")
    yield slice(start, len(sentence))


def _find_cuts(pattern: re.Pattern[str], sentence: str, low: int, high: int) -> list[int]:
    ends = (found.end() for found in pattern.finditer(sentence, low, high + 1))
    return [end for end in ends if end <= high]
