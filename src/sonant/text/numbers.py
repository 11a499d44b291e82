"""English numbers in words, by the Unicode CLDR's rules as unicode-rbnf applies them."""

import functools
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine

# Past the trillions, single digits are easier to follow.
MAX_CARDINAL_DIGITS = 15
_YEARS = range(1001, 2100)
_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "tn": "trillion"}
_RANGE = re.compile(r"(?<=[\d%])\N{EN DASH}(?=[$£€]?\d)|(?<=\b[12]\d{3})-(?=[12]\d{3}\b(?!-))")
_NUMBER = re.compile(
    r"""
    (?=[-−$£€.\d])(?:
        (?<!\d:)(?P<hour>[01]?\d|2[0-4])
        (?=:[0-5]\d(?!\d)|(?:\.[0-5]\d)?\ ?[ap]\.?m\b)
        (?:[:.](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?(?!\d))?
        (?:\ ?(?P<half>[ap])\.?m\b\.?)?
    |   (?P<decade>\d{1,3}0)['’]?s\b
    |   (?P<minus>(?<![^\s(\[="“])-|−)?
        (?:(?P<currency>[$£€])\ ?(?P<debt>[-−])?)?
        (?P<whole>[1-9]\d{0,2}(?:,\d{3}(?!\d))++|\d++|(?<![^-−\s(\[=$£€])(?=\.\d))
        (?:
            (?P<ordinal>st|nd|rd|th)\b
        |   (?P<fraction>(?:\.\d++)*+)
            (?(currency)
                (?P<scale>\ (?:thousand|[mb]illion|trillion)\b|(?:k|m|bn?|tn)\b)?
            |   (?:\ ?(?P<unit>%|[$£€](?!\ ?\d)))?
            )
        )
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)


def spell_numbers(text: str) -> str:
    """`text` with every number in words, along with its sign, currency or percent sign."""
    return _NUMBER.sub(_replacement, _RANGE.sub(" to ", text))


def _replacement(found: re.Match[str]) -> str:
    start, end = found.span()
    before = " " if found.string[max(start - 1, 0) : start].isalnum() else ""
    after = " " if found.string[end : end + 1].isalpha() else ""
    if found["hour"]:
        words = _time(found)
    elif found["decade"]:
        words = re.sub("y$", "ie", _year_or_cardinal(found["decade"])) + "s"
    else:
        words = ("minus " if found["minus"] or found["debt"] else "") + _quantity(found)
    return before + words + after


def _time(found: re.Match[str]) -> str:
    hour, minute, second = (int(found[name] or 0) for name in ("hour", "minute", "second"))
    words = _words(hour)
    if minute:
        words += f" {'oh ' * (minute < 10)}{_words(minute)}"
    elif not found["half"]:
        words += " o'clock" if 1 <= hour <= 12 else " hundred"
    if second:
        words += f" and {_counted(str(second), 'second', 'seconds')}"
    return f"{words} {found['half'].lower()}.m." if found["half"] else words


def _quantity(found: re.Match[str]) -> str:
    whole, fraction = found["whole"], found["fraction"]
    if found["ordinal"]:
        digits = whole.replace(",", "")
        split = 0 if len(digits) <= MAX_CARDINAL_DIGITS else len(digits) - 1
        return f"{_digits(digits[:split])} {_words(int(digits[split:]), 'ordinal')}".lstrip()
    if found["unit"] == "%":
        return f"{_decimal(whole, fraction)} percent"
    if currency := found["currency"] or found["unit"]:
        return _money(whole, fraction, (found["scale"] or "").strip().lower(), currency)
    return _decimal(whole, fraction) if fraction or found["minus"] else _year_or_cardinal(whole)


def _money(whole: str, fraction: str, scale: str, currency: str) -> str:
    unit, units, cent, cents = _CURRENCIES[currency]
    if scale:
        return f"{_decimal(whole, fraction)} {_SCALES.get(scale, scale)} {units}"
    if len(fraction) not in (0, len(".00")):
        return f"{_decimal(whole, fraction)} {units}"
    amounts = (whole.lstrip("0"), unit, units), (fraction.lstrip(".0"), cent, cents)
    return " ".join(_counted(*amount) for amount in amounts if amount[0]) or f"zero {units}"


def _counted(digits: str, singular: str, plural: str) -> str:
    return f"{_cardinal(digits)} {singular if digits == '1' else plural}"


def _decimal(whole: str, fraction: str) -> str:
    return " point ".join([_cardinal(whole), *map(_digits, fraction.split(".")[1:])]).lstrip()


def _year_or_cardinal(digits: str) -> str:
    if len(digits) == 4 and int(digits) in _YEARS:
        return _words(int(digits), "numbering-year").replace("oh-", "oh ")
    return _cardinal(digits)


def _cardinal(digits: str) -> str:
    digits = digits.replace(",", "")
    if 0 < len(digits) <= MAX_CARDINAL_DIGITS and int(digits[0]):
        return _words(int(digits))
    return _digits(digits)


def _digits(digits: str) -> str:
    return " ".join(_words(int(digit)) for digit in digits)


@functools.lru_cache(maxsize=4096)
def _words(number: int, kind: str = "cardinal") -> str:
    return _engine().format_number(number, ruleset_names=[f"spellout-{kind}"]).text


@functools.cache
def _engine() -> "RbnfEngine":
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language("en")
