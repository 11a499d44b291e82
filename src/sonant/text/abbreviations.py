"""The commonest English abbreviations: their expansions, and whether they can end a sentence."""

import re

# A name or an example follows these, so their full stop ends no sentence.
LEADING = {
    "mr": "mister",
    "mrs": "missus",
    "ms": "miz",
    "dr": "doctor",
    "prof": "professor",
    "st": "saint",
    "mt": "mount",
    "capt": "captain",
    "col": "colonel",
    "gen": "general",
    "gov": "governor",
    "lt": "lieutenant",
    "sgt": "sergeant",
    "rev": "reverend",
    "vs": "versus",
    "cf": "compare",
    "e.g": "for example",
    "i.e": "that is",
}
# The full stop of these ends a sentence if a capital follows.
TRAILING = {
    "etc": "et cetera",
    "jr": "junior",
    "sr": "senior",
    "co": "company",
    "corp": "corporation",
    "inc": "incorporated",
    "ltd": "limited",
    "dept": "department",
    "ave": "avenue",
    "approx": "approximately",
    "a.m": "a.m.",
    "p.m": "p.m.",
}
# These are abbreviations only before a number.
NUMBERING = {"no": "number", "vol": "volume", "fig": "figure", "ch": "chapter", "pp": "pages"}
# Without their capital these are words, or milliseconds.
ORDINARY_WORDS = ("no", "ms", "col", "gen", "rev")
# After a number. Those that may mean something else there, such as "m" and "in", are left out.
_UNITS = {
    **{"km": "kilometre", "cm": "centimetre", "mm": "millimetre", "ft": "foot", "mi": "mile"},
    **{"kg": "kilogram", "mg": "milligram", "lb": "pound", "lbs": "pound", "oz": "ounce"},
    **{"ml": "millilitre", "mL": "millilitre", "ms": "millisecond", "min": "minute"},
    **{"kB": "kilobyte", "KB": "kilobyte", "MB": "megabyte", "GB": "gigabyte", "TB": "terabyte"},
    **{"Hz": "hertz", "kHz": "kilohertz", "MHz": "megahertz", "GHz": "gigahertz"},
    **{"kW": "kilowatt", "km/h": "kilometre per hour", "mph": "mile per hour"},
    **dict.fromkeys(("°C", "℃"), "degree Celsius"),
    **dict.fromkeys(("°F", "℉"), "degree Fahrenheit"),
}
_UNIT = re.compile(
    rf"""(?<![\w.,$£€])(?P<article>[Aa]n?\ )?(?:(?P<low>[\d.,]{{0,20}}\d)[-–])?
    (?P<number>[\d.,]{{0,20}}\d)\s?(?P<unit>{"|".join(_UNITS)})(?![\w/])""",
    re.VERBOSE,
)

_WORDS = LEADING | TRAILING | NUMBERING
_ABBREVIATION = re.compile(
    rf"""(?<![\w.'’-])(?:
        (?i:{"|".join(map(re.escape, LEADING | TRAILING))})\.(?!\w)
    |   (?:Mrs?|Ms|Dr|St(?=\ [A-Z])|vs|etc)\b\.?
    |   (?i:{"|".join(NUMBERING)})\.(?=\ ?\d)
    )""",
    re.VERBOSE,
)
_NAME_BEFORE = re.compile(r"\w [A-Z]\w+ (?:St)?$")


def expand_abbreviations(sentence: str) -> str:
    """`sentence` with its abbreviations, and the ampersand, in words."""
    return _ABBREVIATION.sub(_expansion, sentence).replace("&", " and ")


def expand_units(sentence: str) -> str:
    """`sentence` with the units after its numbers in words."""
    return _UNIT.sub(_unit, sentence)


def follows_name(text: str, position: int) -> bool:
    """Whether a "St" that starts or ends at `position` means "street".

    It does if the word before it has a capital, and starts no sentence.
    """
    return bool(_NAME_BEFORE.search(text, max(0, position - 40), position))


def _expansion(found: re.Match[str]) -> str:
    key = found[0].rstrip(".").casefold()
    if found[0].rstrip(".") in ORDINARY_WORDS:
        return found[0]
    following = found.string[found.end() : found.end() + 2]
    precedes_name = following.lstrip()[:1].isupper()
    if key == "st" and (follows_name(found.string, found.start()) or not precedes_name):
        return "street"
    return _WORDS.get(key, found[0]) + " " * following[:1].isalnum()


def _unit(found: re.Match[str]) -> str:
    """After an article it is singular, as in "a 10 kilometre run"."""
    article, low, number, unit = (each or "" for each in found.groups())
    noun, space, rest = _UNITS[unit].partition(" ")
    if not (article or number == "1" or noun.endswith("hertz")):
        noun = "feet" if noun == "foot" else f"{noun}s"
    return f"{article}{low and f'{low} to '}{number} {noun}{space}{rest}"
