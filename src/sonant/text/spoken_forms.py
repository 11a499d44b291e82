"""The ways in which a number or an abbreviation may be read aloud, by the CLDR's rules."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from sonant.text.abbreviations import expand_abbreviations
from sonant.text.languages import find_english
from sonant.text.numbers import MAX_CARDINAL_DIGITS, spell_numbers

_DIGITS = re.compile(r"\d{1,3}(?:[,.'’]\d{3})+(?!\d)|\d+")
_SIGNS = re.compile("[$£€¥₽₹%°]")
_BEFORE_TENS = re.compile(r"\b(hundred|thousand(?! \S+ hundred)) (?!thousand|million|dollar)(?=\w)")
_MAX_FORMS, _MAX_CHARACTERS, _TELLING_CHARACTERS = 200, 60, 10_000
_SMALL_NUMBERS = (*range(20), *range(20, 101, 10), 1_000, 1_000_000)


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
    if len(word) <= _MAX_CHARACTERS and (numbers := _DIGITS.findall(_SIGNS.sub("", word))):
        usual = [spell_numbers(word)] if language == "en" else []
        ways = itertools.product(*(_readings(number, language) for number in numbers))
        # What follows the digits may be an ending, as in "5th" and "1er".
        before, *between, after = _DIGITS.split(_SIGNS.sub("", word))
        for way in itertools.islice(ways, _MAX_FORMS):
            spelled = before + " ".join(map(" ".join, zip(way, [*between, ""], strict=True)))
            usual += dict.fromkeys([spelled + after, spelled.strip()])
        forms += itertools.chain(*map(_english_variants, usual)) if language == "en" else usual
    return tuple(dict.fromkeys(forms))


@functools.cache
def number_words(language: str) -> frozenset[str]:
    """The words that a language's cardinals and ordinals are made of."""
    forms = (form for number in _SMALL_NUMBERS for form in _spelled(number, language))
    return frozenset(word for form in forms for word in re.findall(r"\w+", form))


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
        yield re.sub(r"\bone (?=hundred|thousand|million)", "a ", each, count=1)
        if each.rstrip(" .,;:").endswith(("first", "second", "third", "th")):  # A date.
            yield from (f"the {each}", f"the {each} of")


@functools.lru_cache(maxsize=1 << 12)
def _spelled(number: int, language: str) -> tuple[str, ...]:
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
