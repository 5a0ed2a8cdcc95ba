"""What our writers and readers agree on, so that what we write we read back the same."""

import hashlib
import json
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.rows.columns import ITEMS, NO_NUMBER, TIME

FORMULA = r"'*[\s\x0b\pZ]*(?:[=@\t\r].|[+-].*[^0-9.eE+-]|[+-].*[0-9.][+-])"
"""Text that a spreadsheet would evaluate. It is written after an apostrophe, which reading takes off again."""

TOTAL = r"(?i:\b(?:(?:grand |sub[- ]?|sous-)?total[es]?|totaal|(?:zwischen|gesamt)?summe|gesamt|sum)\b)"
"""What the label of a row of totals holds."""

ALL = r"(?i:all|overall|insgesamt)\b"
"""What such a label may start with instead."""

MISREAD = (
    r"""^$|^[\s\pZ\x0b\x1c-\x1f\x85\x{feff}0-9+−.$€£¥₹%\[{#-]|[\s\pZ\x0b\x1c-\x1f\x85]$|[",;|\t\r\n]|^sep=|^[=@].*'$"""
    rf"|^(?:{'|'.join(map(re.escape, NO_NUMBER))}|true|false|(?i:inf|infinity))$"
    rf"|{TOTAL}|^{ALL}|^[A-Za-z]{{3,9}}\.?[-/ ]+[0-9]"
)
"""Text that could be taken for something else. We write it in quotes, and no other text."""

LOOKALIKE = r"^[^A-Za-z]*[0-9][^A-Za-z]*$|^[-+.0-9]+[eE][-+]?[0-9]+$|^[0-9-]{10}T|^[-+]?(?i:inf|infinity)$"
"""Text that is spelt as a number or a date. Others quote real ones, so quotes alone do not show that it is text.

In JSON we put a space after it. In CSV, if the first row has some, we quote the name at `signed_place`.
"""

ARFF_HINTS = {
    "% holds lists": ITEMS,
    "% holds true or false": pa.bool_(),
    "% holds whole numbers": pa.int64(),
    "% holds times": TIME,
    "% holds times with offsets": pa.timestamp("us", "UTC"),
}
"""A comment above an attribute, for the types that ARFF lacks."""

AUTHOR = "Stream Mining Workbench"
"""A workbook that was last saved under this name is ours, and has its rows on sheets named after SHEET."""

SHEET = "rows"

SQLITE_TYPES = {
    pa.float64(): "REAL",
    pa.int64(): "BIGINT",
    pa.bool_(): "BOOLEAN",
    pa.string(): "NVARCHAR",
    pa.date32(): "DATE",
    TIME: "TIMESTAMP",
    pa.timestamp("us", "UTC"): "TIMESTAMPTZ",
    ITEMS: "JSON TEXT",
}


def signed_place(names: Sequence[str]) -> int | None:
    """That of the first name that is one plain word, if another also needs no quotes. Nobody else quotes it alone."""
    are_due = pc.match_substring_regex(pa.array(names, pa.string()), MISREAD).to_pylist()
    bare = [place for place, is_due in enumerate(are_due) if not is_due]
    return next((place for place in bare if len(bare) > 1 and names[place].isidentifier()), None)


def digest(*values: object) -> str:
    """For `Source.beginning`."""
    return hashlib.blake2b(json.dumps(values, default=str, sort_keys=True).encode(), digest_size=6).hexdigest()
