"""English dates as they are said. eSpeak NG would read their dashes and slashes out."""

import re

_NAMES = "January February March April May June July August September October November December"
_MONTHS = _NAMES.split()
_MONTH = rf"(?P<month>(?:{'|'.join(_MONTHS)})\b|(?:Sept|{'|'.join(x[:3] for x in _MONTHS)})\b)"
_DAY = r"(?P<day>0?[1-9]|[12]\d|3[01])(?:st|nd|rd|th)?\b"
_MONTH_FIRST = re.compile(rf"\b{_MONTH}(?:(?<=\b\w{{3}})(?<!May)\.|(?<=Sept)\.)? {_DAY}(?![.,:]\d)")
_DAY_FIRST = re.compile(rf"(?<![\w.,:$£€])(?P<the>[Tt]he )?{_DAY} {_MONTH}(?:\.(?= \d{{4}}\b))?")
_ISO = re.compile(r"(?<![\w/-])([12]\d{3})[-/](0[1-9]|1[0-2])[-/](0[1-9]|[12]\d|3[01])(?![\w/-])")
_SLASHED = re.compile(r"(?<![\w/])([0-3]?\d)/([0-3]?\d)/([12]\d{3}|\d\d)(?![\w/])")


def expand_dates(text: str) -> str:
    """`text` with the months of its dates by name, and their days as ordinals in digits."""
    text = _ISO.sub(lambda found: _said(int(found[2]), int(found[3]), found[1]), text)
    text = _SLASHED.sub(_slashed, text)
    text = _MONTH_FIRST.sub(lambda found: f"{_name(found)} {_ordinal(int(found['day']))}", text)
    return _DAY_FIRST.sub(
        lambda found: f"{found['the'] or 'the '}{_ordinal(int(found['day']))} of {_name(found)}",
        text,
    )


def _slashed(found: re.Match[str]) -> str:
    """Countries differ on which comes first, so a date that could be either stays as numbers."""
    month, day = sorted((int(found[1]), int(found[2])))
    if 1 <= month <= len(_MONTHS) < day <= 31:
        return _said(month, day, found[3])
    return f"{int(found[1])} {int(found[2])}, {found[3]}"


def _said(month: int, day: int, year: str) -> str:
    return f"{_MONTHS[month - 1]} {_ordinal(day)}, {year}"


def _name(found: re.Match[str]) -> str:
    return next(month for month in _MONTHS if month.startswith(found["month"]))


def _ordinal(day: int) -> str:
    suffixes = {} if 10 < day < 20 else {1: "st", 2: "nd", 3: "rd"}
    return f"{day}{suffixes.get(day % 10, 'th')}"
