"""The ways that people write dates, as regular expressions that both Python and RE2 understand.

The groups are y, m, d, H, M, S, f (a fraction of a second), p (am or pm) and z (an offset).
"""

import re

from workbench.core.base.errors import BoxError

MONTHS = (
    "jan january januar",
    "feb february februar",
    "mar march märz mär mrz",
    "apr april",
    "may mai",
    "jun june juni",
    "jul july juli",
    "aug august",
    "sep sept september",
    "oct october okt oktober",
    "nov november",
    "dec december dez dezember",
)

_NAME = f"(?i:{'|'.join(name for names in MONTHS for name in names.split())})"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
ZONE = r"(?:(?P<z>Z|UTC|GMT|[A-Z]{0,5}[+-]\d\d(?::?\d\d)?)(?: \(?[A-Z]{2,5}\)?|\[[\w/]+\])?)"
"""An offset, with or without the zone's name before or after it."""

_HALF = r"(?P<p>[AaPp]\.?[Mm]\.?)"
_CLOCK = r"(?P<H>\d\d?)[:.](?P<M>\d\d)(?:[:.](?P<S>\d\d)(?:[.,](?P<f>\d{1,9}))?)?"
_TIME = rf"(?:(?:[T_]|,? +(?:at )?){_CLOCK}[ {chr(0x202F)}]?{_HALF}? ?{ZONE}?)?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"

ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:?\d\d)?)?"
"""What pyarrow converts by itself, many times faster."""

CLEAR = (
    rf"(?P<y>\d{{4}})[-/.](?P<m>\d\d?|{_NAME})[-/.](?P<d>\d\d?){_TIME}",
    rf"{_WEEKDAY}{_DAY}\.?[-/ ]?(?P<m>{_NAME})\.?,?[-/ ]?{_YEAR}{_TIME}",
    rf"{_WEEKDAY}(?P<m>{_NAME})\.?[-/ ]+{_DAY},?[-/ ]{_YEAR}{_TIME}",
    rf"{_WEEKDAY}(?P<m>{_NAME}) +{_DAY} {_CLOCK} (?:{ZONE} )?(?P<y>\d{{4}})",
    rf"(?P<d>\d\d?)/(?P<m>{_NAME})/(?P<y>\d{{4}}):{_CLOCK} ?{ZONE}?",
    rf"(?P<y>\d{{4}})(?P<m>\d\d)(?P<d>\d\d)T(?P<H>\d\d)(?P<M>\d\d)(?P<S>\d\d){ZONE}?",
    rf"(?P<m>{_NAME}) +(?P<d>\d\d?) {_CLOCK}",
)
"""Those that can be read only one way."""

BY_ORDER = {
    "day first": rf"{_WEEKDAY}(?P<d>\d\d?)[-/.] ?(?P<m>\d\d?)[-/.] ?{_YEAR}{_TIME}",
    "month first": rf"{_WEEKDAY}(?P<m>\d\d?)[-/.] ?(?P<d>\d\d?)[-/.] ?{_YEAR}{_TIME}",
    "year first": rf"(?P<y>\d\d)[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?){_TIME}",
}

MONTHLY = (
    r"(?P<y>\d{4})[-/](?P<m>\d\d)",
    rf"(?P<m>\d\d|{_NAME})[-/ ](?P<y>\d{{4}})",
)
"""Those that count only if every one is a month of a likely year, since codes are spelt so too."""

ON_REQUEST = (
    r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)(?: ?(?P<H>\d\d)(?P<M>\d\d)(?P<S>\d\d))?",
    r"(?P<y>\d{4})[-/](?P<m>\d\d?)",
    rf"(?P<m>\d\d?|{_NAME})[-/ ](?P<y>\d{{4}})",
)
"""Those that may well be something else, so count only in a column that is said to hold dates."""

NUMERIC = re.compile(r"(?<![\d./-])(\d\d?)([-/]|\.(?=\d\d?\.\d{4}|\d\d\.\d\d)) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d./-])")
"""A date whose order is in doubt, but not a version number such as 1.2.10."""

TIME_OF_DAY = re.compile(rf"\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?|\.\d\d\.\d\d)[ {chr(0x202F)}]?{_HALF}?")

_ANY = re.compile("|".join(re.sub(r"\(\?P<\w>", "(?:", spelling) for spelling in CLEAR))

_PIECES = {
    "%Y|yyyy|uuuu": r"(?P<y>\d{4})",
    "%y|yy": r"(?P<y>\d\d)",
    "%[bB]|MMMM?": f"(?P<m>{_NAME})",
    "%m|MM?": r"(?P<m>\d\d?)",
    "%[de]|dd?": r" ?(?P<d>\d\d?)",
    "%[HI]|HH?|hh?": r"(?P<H>\d\d?)",
    "%M|mm?": r"(?P<M>\d\d?)",
    "%S|ss?": r"(?P<S>\d\d?)",
    "%f|S+": r"(?P<f>\d{1,9})",
    "%p|a": _HALF,
    "%[zZ]|X+|Z+|z+": ZONE,
    "%[aA]|E+": "[A-Za-z]+",
}


def is_clear(cell: str) -> bool:
    return _ANY.fullmatch(cell) is not None


def is_monthly(cell: str) -> bool:
    return any(re.fullmatch(spelling, cell) for spelling in MONTHLY)


def looks_like_date(cell: str) -> bool:
    return is_clear(cell) or bool(NUMERIC.search(cell) and re.fullmatch(BY_ORDER["day first"], cell))


def may_be_time(cell: str) -> bool:
    return looks_like_date(cell) or is_monthly(cell) or TIME_OF_DAY.fullmatch(cell) is not None


def from_format(written: str, field: str) -> str:
    """The spelling meant by a format in the style of strptime or, if it has no %, of Java."""
    pieces = r"%.?|[^%]" if "%" in written else r"'[^']*'|([A-Za-z])\1*|."
    spelling = ""
    for piece in (match[0] for match in re.finditer(pieces, written)):
        is_code = piece.startswith("%") if "%" in written else piece.isalpha() and piece != "T"
        meant = next((group for codes, group in _PIECES.items() if re.fullmatch(codes, piece)), None)
        if is_code and meant is None:
            raise BoxError(f'cannot read "{piece}" in the date format {written}', field)
        spelling += meant if is_code and meant else re.escape(piece.strip("'") or piece).replace("\\ ", " ")
    if not _names_parts_once(spelling):
        raise BoxError(f"the date format {written} must name each part of a date once, as in %d/%m/%Y", field)
    return spelling


def is_known(spelling: str) -> bool:
    """Whether it is one of those above, or one that `from_format` could give."""
    if spelling in (*CLEAR, *BY_ORDER.values(), *MONTHLY, *ON_REQUEST):
        return True
    pieces = [*map(re.escape, _PIECES.values()), r"\\[\s!-/:-@\[-^{-~]", r"[^\\()\[\]{}|?*+.^$]"]
    return bool(re.fullmatch(f"(?:{'|'.join(pieces)})*+", spelling)) and _names_parts_once(spelling)


def _names_parts_once(spelling: str) -> bool:
    groups = re.findall(r"\(\?P<(\w)>", spelling)
    return 0 < len(groups) == len(set(groups))
