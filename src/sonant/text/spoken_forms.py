"""The ways in which a number or an abbreviation may be read aloud, by the CLDR's rules."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from sonant.text.abbreviations import expand_abbreviations
from sonant.text.languages import find_english
from sonant.text.numbers import MAX_CARDINAL_DIGITS, spell_numbers

UNITS = {
    "$": "dollars",
    "£": "pounds",
    "€": "euros",
    "¥": "yen",
    "₽": "rubles",
    "₹": "rupees",
    "%": "percent",
    "°": "degrees",
}
"""How each sign is read in English."""

_DIGITS = re.compile(r"\d{1,3}(?:[,.'’]\d{3})+(?!\d)|\d+")
_SIGNS = re.compile(f"[{''.join(UNITS)}]")
_AMOUNT = re.compile(r"([$£€¥₽₹])[\d,.]*\d")
_SCALE = re.compile(r"(?:thousand|[mb]illion|trillion)\b", re.IGNORECASE)
_BEFORE_TENS = re.compile(r"\b(hundred|thousand(?! \S+ hundred)) (?!thousand|million|dollar)(?=\w)")
_MAX_FORMS, _MAX_CHARACTERS, _TELLING_CHARACTERS = 200, 60, 10_000
_SMALL_NUMBERS = (*range(20), *range(20, 101, 10), 10**3, 10**6, 10**9, 10**12)


def likely_languages(text: str, given: str | None, known: Sequence[str]) -> tuple[str, ...]:
    """Those in which a text's numbers may be read, by a model that has the `known` ones."""
    if given:
        return (given,)
    is_english = not known or ("en" in known and find_english([text[:_TELLING_CHARACTERS]])[0])
    return ("en",) if is_english else tuple(known)


@functools.lru_cache(maxsize=1 << 12)
def spoken_forms(word: str, language: str) -> tuple[str, ...]:
    """The usual one first. A plain word has none, and nor has a language without rules.

    Signs and units are spelled out only in English.
    """
    forms: list[str] = []
    if language == "en" and (plain := expand_abbreviations(word)) != word:
        forms.append(plain)
    if len(word) <= _MAX_CHARACTERS and _DIGITS.search(word):
        usual = [spell_numbers(word)] if language == "en" else []
        usual += itertools.islice(_number_forms(word, language), _MAX_FORMS)
        forms += itertools.chain(*map(_english_variants, usual)) if language == "en" else usual
    return tuple(dict.fromkeys(forms))


def with_units_after_scales(words: Sequence[str]) -> list[str]:
    """English words in the order in which they are read: "$5 million" as "5 million dollars"."""
    read = list(words)
    for n, (word, following) in enumerate(itertools.pairwise(words)):
        if (amount := _AMOUNT.search(word)) and (scale := _SCALE.match(following)):
            read[n] = read[n].replace(amount[1], "")
            read[n + 1] = f"{scale[0]} {UNITS[amount[1]]}{following[scale.end() :]}"
    return read


@functools.cache
def number_words(language: str) -> frozenset[str]:
    """The words that a language's cardinals and ordinals are made of."""
    forms = (form for number in _SMALL_NUMBERS for form in _spelled(number, language))
    return frozenset(word for form in forms for word in re.findall(r"\w+", form))


def _number_forms(word: str, language: str) -> Iterator[str]:
    """Each keeps the minus, the decimal point and, in English, the unit."""
    bare, sign = _SIGNS.sub("", word), _SIGNS.search(word)
    numbers, (before, *between, after) = _DIGITS.findall(bare), _DIGITS.split(bare)
    unit = f" {UNITS[sign[0]]}" if sign and language == "en" else ""
    if before in ("-", "\N{MINUS SIGN}"):
        before = f"{_word_for(-5, language)} "
    # The words between its numbers, with those after the last.
    joints = [(between, unit)]
    if between == ["."] or (between == [","] and language != "en"):
        is_pair = len(numbers[1]) == 2  # A time or a price, which is read with no point.
        joints = [([_word_for(7.5, language)], unit)]
        if is_pair or (language != "en" and between == ["."] and after.startswith(".")):  # A date.
            joints += [([name], "") for name in (unit[1:], unit[1:].removesuffix("s"))]
    for way in itertools.product(*(_readings(number, language) for number in numbers)):
        for inner, last in joints:
            spelled = before + " ".join(map(" ".join, zip(way, [*inner, ""], strict=True)))
            # What follows the digits may be an ending, as in "5th" and "1er".
            yield from dict.fromkeys([spelled + after + last, spelled.strip() + last])


@functools.cache
def _word_for(example: float, language: str) -> str:
    """What -5 or 7.5 has beside its digits: the language's word for a minus or a point."""
    spelled = "".join(_spelled(example, language)[:1])
    for digit in (5, 7):
        for form in sorted(_spelled(digit, language), key=len, reverse=True):
            spelled = spelled.replace(form, "")
    return spelled.strip()


def _readings(written: str, language: str) -> list[str]:
    digits = re.sub(r"\D", "", written)
    forms = list(_spelled(int(digits), language)) if len(digits) <= MAX_CARDINAL_DIGITS else []
    if len(digits) > 1 and _spelled(0, language):
        forms.append(" ".join(_spelled(int(digit), language)[0] for digit in digits))
    if language == "en" and len(digits) in (3, 4):  # Room 215, and 1455 as hundreds.
        high, low = (_spelled(int(part), "en")[0] for part in (digits[:-2], digits[-2:]))
        forms += [f"{high} {'oh ' * (digits[-2] == '0')}{low}", f"{high} hundred {low}"]
    return forms


def _english_variants(form: str) -> Iterator[str]:
    for each in (form, _BEFORE_TENS.sub(r"\1 and ", form)):
        yield from (each, each.replace("zero", "oh"), each.replace("zero", "o"))
        yield re.sub(r"\bone (?=hundred|thousand|million|dollar|pound)", "a ", each, count=1)
        yield each.replace("minus", "negative")
        if each.rstrip(" .,;:").endswith(("first", "second", "third", "th")):  # A date.
            yield from (f"the {each}", f"the {each} of")


@functools.lru_cache(maxsize=1 << 12)
def _spelled(number: float, language: str) -> tuple[str, ...]:
    """As a cardinal, a year and an ordinal, in every gender and case."""
    from unicode_rbnf import FormatPurpose
    from unicode_rbnf.engine import RbnfError

    forms: list[str] = []
    for purpose in (FormatPurpose.CARDINAL, FormatPurpose.YEAR, FormatPurpose.ORDINAL):
        try:
            if engine := _engine(language):
                result = engine.format_number(number, purpose)
                forms += [result.text, *result.text_by_ruleset.values()]
        except (RbnfError, ValueError):  # The language has no rules for this purpose.
            continue
    return tuple(dict.fromkeys(form.replace("\N{SOFT HYPHEN}", "") for form in forms))


@functools.cache
def _engine(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    is_known = language in RbnfEngine.get_supported_languages()
    return RbnfEngine.for_language(language) if is_known else None
