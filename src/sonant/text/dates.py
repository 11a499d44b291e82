"""English dates as they are said. eSpeak NG would read their dashes and slashes out.

A number beside a month may be a count, as in "in June 2 million left". Read as it is written it is
never wrong, so it becomes an ordinal only where the words around it show a date.
"""

import re

_NAMES = "January February March April May June July August September October November December"
_MONTHS = _NAMES.split()
_SHORT = "|".join(["Sept", *(each[:3] for each in _MONTHS if each != "May")])
_GAP = r"[^\S\n]{0,4}\s[^\S\n]{0,4}"  # It holds no blank line.
_DAY = r"(?:0?[1-9]|[12]\d|3[01])(?:st|nd|rd|th)?\b"
_DAYS = rf"{_DAY}(?:\ ?[-–]\ ?{_DAY})?"
_WRITTEN = re.compile(
    rf"""
    (?P<cue>\b(?i:on|from|until|by|since|the){_GAP})?
    (?:
        (?<![\w.,:/$£€–-])(?P<first>{_DAYS}){_GAP}
        (?P<after>(?:{"|".join(_MONTHS)})\b|(?:{_SHORT})\b(?:\.(?=\ \d))?)
    |   \b(?P<before>{"|".join(_MONTHS)}|(?:{_SHORT})\.?){_GAP}(?P<second>{_DAYS})(?![.,:/]\d|\ ?%)
    )
    """,
    re.VERBOSE,
)
_AFTER_A_DATE = re.compile(rf"\s{{0,4}}(?:[.,;:!?)\"”]|$)|{_GAP}(?:\d{{4}}|\d\d|at|and|or)\b")
_ISO = re.compile(
    r"(?<![\w/-])([12]\d{3})[-/](0[1-9]|1[0-2])[-/](0[1-9]|[12]\d|3[01])(?:(T)(?=\d)|(?![\w/-]))"
)
_NUMERIC = re.compile(r"(?<![\w/.])([0-3]?\d)([/.])([0-3]?\d)\2([12]\d{3})(?![\w/]|\.\d)")


def expand_dates(text: str) -> str:
    """`text` with the months of its dates by name, and their days as ordinals in digits."""
    text = _ISO.sub(lambda x: _said(int(x[2]), int(x[3]), x[1]) + ", " * bool(x[4]), text)
    return _WRITTEN.sub(_written, _NUMERIC.sub(_numeric, text))


def _written(found: re.Match[str]) -> str:
    cue = found["cue"] or ""
    if not (cue or _AFTER_A_DATE.match(found.string, found.end())):
        return found[0]
    short = (found["before"] or found["after"]).rstrip(".")
    month = next(each for each in _MONTHS if each.startswith(short))
    days = " to ".join(
        _ordinal(int(x)) for x in re.findall(r"\d+", found["first"] or found["second"])
    )
    if found["before"]:
        return f"{cue}{month} {days}"
    return f"{cue}{'' if cue.lower().startswith('the') else 'the '}{days} of {month}"


def _numeric(found: re.Match[str]) -> str:
    """Countries differ on which comes first, so a date that could be either stays as numbers."""
    month, day = sorted((int(found[1]), int(found[3])))
    if 1 <= month <= len(_MONTHS) < day <= 31:
        return _said(month, day, found[4])
    return f"{int(found[1])} {int(found[3])}, {found[4]}"


def _said(month: int, day: int, year: str) -> str:
    return f"{_MONTHS[month - 1]} {_ordinal(day)}, {year}"


def _ordinal(day: int) -> str:
    suffixes = {} if 10 < day < 20 else {1: "st", 2: "nd", 3: "rd"}
    return f"{day}{suffixes.get(day % 10, 'th')}"
