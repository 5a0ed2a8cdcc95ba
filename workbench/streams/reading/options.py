"""The parameters that override what a reader guesses."""

from typing import Any, ClassVar, Literal

import pydantic

from workbench.core.box.params import Params, param

MOST_SKIPPED = 1000


def _guess(help: str, null: str = "guess", **limits: Any) -> Any:
    return param(None, help, null=null, rare=True, **limits)


class ValueOptions(Params):
    """How text becomes numbers and dates."""

    text_columns: list[str] = param([], "Columns to read as text, whatever they look like.", role="column", rare=True)
    number_columns: list[str] = param([], "Columns to read as numbers.", role="column", rare=True)
    whole_columns: list[str] = param([], "Columns to read as whole numbers.", role="column", rare=True)
    date_columns: list[str] = param(
        [], "Columns to read as dates, even 20240131 or seconds since 1970.", role="column", rare=True
    )
    decimal: Literal[".", ","] | None = _guess("The decimal mark.")
    thousands: Literal[",", ".", "space", "'", "none"] | None = _guess("The mark between groups of three digits.")
    date_order: Literal["day first", "month first", "year first"] | None = _guess("How to read 01/02/03.")
    date_format: str | None = _guess("How dates are spelt, if they are not recognised. For example: %d%m%Y %H%M")
    missing: list[str] | None = _guess("What marks a missing value, beside an empty cell.", null="the usual marks")
    marks: Literal["by meaning", "by spelling"] = param(
        "by meaning",
        "By spelling, -999 is missing only if named, and is not -999.0; NA among numbers is missing in text too; and "
        "'-1' is -1'.",
        rare=True,
    )

    @pydantic.field_validator("missing", mode="before")
    @classmethod
    def _numbers_as_text(cls, marks: Any) -> Any:
        return [str(it) if type(it) in (int, float) else it for it in marks] if isinstance(marks, list) else marks


class Options(ValueOptions):
    """How a table is laid out, and when its rows happened."""

    header_needs_proof: ClassVar[bool] = False
    """Whether words above nothing but words are guessed to be a row."""

    header: bool | None = _guess("Whether the first row names the columns.")
    names: list[str] = param([], "The names of the columns, in order, if no row gives them.", rare=True)
    delimiter: str | None = _guess('The character between values; "tab" and "space" work too.')
    encoding: str | None = _guess("Such as utf-8, cp1252 or utf-16.")
    line_end: Literal["LF", "CRLF", "CR"] | None = _guess("What ends a line.")
    skip: int | None = _guess("How many lines stand above the table.", least=0, most=MOST_SKIPPED)
    units: int | None = _guess("How many rows, such as one of units, stand under the header.", least=0, most=100)
    footer: int | None = _guess(
        "How many rows of totals or notes stand below the table. With 0, subtotals are kept too.", least=0, most=100
    )
    literal: bool = param(
        False,
        "Look for no units, subtotals, padding, cell formats, folders such as year=2024, or unknown kinds of file.",
        rare=True,
    )
    short_rows: Literal["pad", "reject"] | None = _guess(
        "What to do with a row that lacks its last cells.", null="pad if many do"
    )
    keep_empty: bool = param(False, "Keep empty rows, and empty columns that have no name.", rare=True)
    guess_from: Literal["all rows", "the start"] = param(
        "all rows", "What a file's columns and their types must fit. The start spares a pass over the file.", rare=True
    )
    misfits: Literal["missing", "reject"] = param(
        "missing", "Whether a value that does not fit its column is missing, or has its row rejected.", rare=True
    )
    records: str | None = _guess('In a JSON document, the key of the array of rows; "none" if there is no such key.')
    pattern: str | None = _guess(
        r"For log lines: syslog, web, app, lines, or a regex with named groups, as (?P<level>\w+): (?P<text>.*)"
    )
    year: int | None = _guess("The year of dates that lack one, as in syslog.", least=1, most=9999)
    time: list[str] = param(
        [], "The column that says when each row happened, or a date column and a time column.", role="column", rare=True
    )
    timezone: str | None = param(
        None, "The zone of times that state none, such as Europe/Oslo.", null="leave them as they are", rare=True
    )
    missing_in: dict[str, str] = param(
        {}, "Numbers that mean missing in one column only, as in age=999. Put a space between two.", rare=True
    )
    ignore: list[str] = param([], "Columns to leave out.", role="column", rare=True)
    origin: str | None = param(
        None, "Adds a column of this name with each row's file, client or topic.", null="no such column", rare=True
    )

    @property
    def may_lack_names(self) -> bool:
        """Whether `names` may stop short of the last columns."""
        return False
