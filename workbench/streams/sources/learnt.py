"""What a live source has learnt of its text, as a checkpoint keeps it: the columns, and each origin's dialect.

The first rows, from which all this was guessed, will not come again. A file that is not followed is surveyed anew.
"""

import datetime
from dataclasses import fields, replace
from typing import Annotated, Any, Literal, NamedTuple

import pyarrow as pa

from workbench.core.base.state import Field, after_restore, insist, record
from workbench.core.rows.columns import ITEMS, blank, is_blank, is_time
from workbench.streams.reading.formats import baskets, logs
from workbench.streams.reading.formats.arff import ArffLayout
from workbench.streams.reading.formats.csv_layout import CsvLayout
from workbench.streams.reading.formats.json_document import Document
from workbench.streams.reading.formats.json_layout import JsonLayout, written_schema
from workbench.streams.reading.options import Options
from workbench.streams.reading.tables.footer import Footer
from workbench.streams.reading.tables.layout import MAX_COLUMNS, Layout, Refusal
from workbench.streams.reading.tables.table import ABSENT
from workbench.streams.reading.values import spellings
from workbench.streams.reading.values.column import Column, clock_column, is_clock, with_missing
from workbench.streams.reading.values.dates import Calendar, Dates
from workbench.streams.reading.values.infer import Findings
from workbench.streams.reading.values.numerals import Numerals

_FORMATS: dict[Any, type[Layout]] = {
    "csv": CsvLayout,
    "arff": ArffLayout,
    "json": JsonLayout,
    "log": logs.LogLayout,
    "baskets": baskets.BasketLayout,
}
_TYPES = {
    "text": pa.string(),
    "number": pa.float64(),
    "whole number": pa.int64(),
    "truth": pa.bool_(),
    "list": ITEMS,
    "date": pa.date32(),
}
_TYPE_NAMES: dict[pa.DataType, Any] = {column_type: name for name, column_type in _TYPES.items()}
_OLD_ZONE = r"(?P<z>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)"


def _with_zone_names(fields: dict[str, Any], version: int) -> dict[str, Any]:
    return fields | {"patterns": [str.replace(it, _OLD_ZONE, spellings.ZONE) for it in fields["patterns"]]}


def _without_is_plain(fields: dict[str, Any], version: int) -> dict[str, Any]:
    return {name: it for name, it in fields.items() if name != "is_plain"}


@record("date spelling", version=2, upgrade=_with_zone_names)
class DateSpelling(NamedTuple):
    patterns: Annotated[list[str], Field("patterns")]
    order: Annotated[Literal["day first", "month first", "year first"] | None, Field("order")]
    epoch: Annotated[Literal["days", "seconds", "milliseconds", "microseconds", "nanoseconds"] | None, Field("epoch")]
    is_iso: Annotated[bool, Field("is_iso")]
    latest: Annotated[str | None, Field("latest")]
    """The day, as 2024-12-31, by which to give a year to dates that lack one."""

    @after_restore
    def _check_patterns(self) -> None:
        insist(list(map(spellings.is_known, self.patterns)), "patterns")


@record("text column", version=2, upgrade=_without_is_plain)
class TextColumn(NamedTuple):
    name: Annotated[str, Field("name")]
    type: Annotated[
        Literal["empty", "text", "number", "whole number", "truth", "list", "date", "time", "clock"], Field("type")
    ]
    zone: Annotated[str | None, Field("zone")]
    missing: Annotated[list[str], Field("missing")]
    numerals: Annotated[Numerals, Field("numerals")]
    drops_zeros: Annotated[bool, Field("drops_zeros")]
    dates: Annotated[DateSpelling | None, Field("dates")]
    keys: Annotated[list[str] | None, Field("json_keys")]
    """In JSON objects, the keys that lead to the column's value."""
    json_type: Annotated[Literal["text", "number", "truth", "list"] | None, Field("json_type")]
    """What JSON has there, if every column keeps to one type."""


@record("dialect")
class Dialect(NamedTuple):
    """What may differ between the files, clients or topics of one source. The names are those of `Layout`s."""

    skip_lines: Annotated[int, Field("skip_lines", below=2**62)]
    notes: Annotated[dict[str, str], Field("notes")]
    delimiter: Annotated[str | None, Field("delimiter")]
    header: Annotated[list[str], Field("header")]
    width: Annotated[int, Field("width", most=MAX_COLUMNS + 1)]
    places: Annotated[list[int], Field("places", least=ABSENT)]
    unused: Annotated[list[int], Field("unused")]
    zeros: Annotated[list[str | None], Field("sparse_values")]
    document: Annotated[Document | None, Field("document")]
    reason: Annotated[str | None, Field("refusal")]
    """Why all that the origin sends is rejected, if it is."""
    marks: Annotated[tuple[str, str] | None, Field("number_marks")]
    """The marks for decimals and thousands, if they are not the columns' own."""


@record("text format")
class TextFormat(NamedTuple):
    format: Annotated[Literal["csv", "arff", "json", "log", "baskets"], Field("format")]
    columns: Annotated[list[TextColumn], Field("columns")]
    """Baskets have none."""
    dialect: Annotated[Dialect, Field("dialect")]
    """That of the text from which the columns were guessed."""
    findings: Annotated[Findings, Field("findings")]
    preset: Annotated[str | None, Field("log_preset")]
    footer: Annotated[int | None, Field("footer")]
    pads: Annotated[bool, Field("pads")]
    keeps_empty: Annotated[bool, Field("keeps_empty")]
    trusts_quotes: Annotated[bool, Field("trusts_quotes")]
    has_header: Annotated[bool, Field("baskets_have_header")]


def format_of(layout: Layout) -> TextFormat:
    own = vars(layout)
    columns, paths, written = own.get("columns", ()), own.get("paths"), own.get("written")
    return TextFormat(
        format=next(name for name, kind in _FORMATS.items() if kind is type(layout)),
        columns=[_text_column(it, paths[at] if paths else None, written) for at, it in enumerate(columns)],
        dialect=dialect_of(layout, layout),
        findings=layout.findings,
        preset=next((name for name, pattern in logs.PRESETS.items() if pattern == own.get("pattern")), None),
        footer=own.get("footer", Footer(0)).rows,
        **{name: own.get(name, False) for name in ("pads", "keeps_empty", "trusts_quotes", "has_header")},
    )


def dialect_of(layout: Layout, first: Layout) -> Dialect:
    """`layout` is `first`, or was adapted from it."""
    own, marks = vars(layout), None
    if isinstance(layout, CsvLayout) and layout.delimiter != vars(first)["delimiter"]:
        marks = (layout.columns[0].numerals.decimal, layout.columns[0].numerals.thousands)
    lists: dict[str, Any] = {name: list(own.get(name, ())) for name in ("header", "places", "unused", "zeros")}
    others: dict[str, Any] = {name: own.get(name) for name in ("delimiter", "document", "reason")}
    return Dialect(layout.skip_lines, dict(layout.notes), width=own.get("width", 0), marks=marks, **lists, **others)


def layout_from(saved: TextFormat, options: Options) -> Layout:
    """Raises Misfit."""
    kind, columns = _FORMATS[saved.format], [with_missing(_column(it, options), options) for it in saved.columns]
    found = {tuple(it.keys): _TYPES.get(it.json_type or "") for it in saved.columns if it.keys is not None}
    insist(saved.format == "json" or bool(columns) != (saved.format == "baskets"), "columns")
    insist(len({it.name for it in saved.columns}) == len(columns) and len(found) in (0, len(columns)), "columns")
    insist(saved.dialect.reason is None and saved.preset in (None, *logs.PRESETS), "dialect")
    given = saved._asdict() | saved.dialect._asdict()
    given |= {
        "schema": baskets.SCHEMA,
        "columns": columns,
        "footer": Footer(saved.footer),
        "is_guarded": saved.format == "csv",
        "options": options,
        "paths": list(found),
        "written": written_schema(found) if found else None,
        "pattern": logs.compiled(options.pattern or saved.preset or "") if saved.format == "log" else None,
    }
    return _checked(kind(**{it.name: given[it.name] for it in fields(kind) if it.init and it.name in given}))


def in_dialect(first: Layout, dialect: Dialect) -> Layout:
    """Raises Misfit."""
    if dialect.reason is not None:
        return Refusal(schema=first.schema, reason=dialect.reason)
    layout = replace(first, **{name: it for name, it in dialect._asdict().items() if hasattr(first, name)})
    if dialect.marks is not None and isinstance(layout, CsvLayout):
        (own := Numerals(*dialect.marks)).check_marks()
        layout.columns = [it.with_marks_of(own) for it in layout.columns]
    return _checked(layout)


def _checked(layout: Layout) -> Layout:
    own = vars(layout)
    insist(len(delimiter := own.get("delimiter", ",")) == 1 and delimiter != "\n", "delimiter")
    if "columns" in own:
        width, places = own["width"], own["places"]
        insist(len(places) == len(own["columns"]) and max([ABSENT, *places, *own["unused"]]) < width, "places")
        named = {(at, name.casefold()) for at, name in zip(places, layout.schema.names, strict=False) if at != ABSENT}
        insist(len(named) == len(set(places) - {ABSENT}), "places")
    if isinstance(layout, ArffLayout):
        insist(layout.zeros != [] and layout.width - len(layout.zeros) in (0, 1), "sparse_values")
    if isinstance(layout, logs.LogLayout):
        insist(layout.width == logs.count_groups(layout.pattern), "width")
    return layout


def _text_column(column: Column, path: tuple[str, ...] | None, written: Any) -> TextColumn:
    spelling = None
    if (dates := column.dates) is not None:
        latest = dates.calendar.latest.isoformat() if dates.calendar.latest else None
        spelling = DateSpelling(list(dates.spellings), dates.order, dates.epoch, dates.is_iso, latest)  # type: ignore[arg-type]
    for key in path or ():
        written = None if written is None else written.field(key).type
    return TextColumn(
        name=column.field.name,
        type="empty"
        if is_blank(field := column.field)
        else "clock"
        if is_clock(field)
        else _TYPE_NAMES.get(field.type, "time"),
        zone=getattr(column.field.type, "tz", None),
        missing=list(column.marks),
        numerals=column.numerals,
        drops_zeros=column.drops_zeros,
        dates=spelling,
        keys=None if path is None else list(path),
        json_type=None if written is None else _TYPE_NAMES[written],
    )


def _column(saved: TextColumn, options: Options) -> Column:
    if saved.type == "clock":
        return clock_column(saved.name, saved.missing)
    insist(saved.zone in (None, "UTC", options.timezone), "zone")
    column_type = pa.timestamp("us", saved.zone) if saved.type == "time" else _TYPES.get(saved.type, pa.string())
    insist(is_time(column_type) == (saved.dates is not None), "type")
    dates = None
    if (spelling := saved.dates) is not None:
        insist(saved.type == "time" or spelling.epoch is None, "epoch")
        calendar = Calendar(
            saved.zone, None if spelling.latest is None else datetime.date.fromisoformat(spelling.latest)
        )
        dates = Dates(column_type, spelling.patterns, calendar, spelling.order, spelling.epoch, spelling.is_iso)
    field = blank(saved.name) if saved.type == "empty" else pa.field(saved.name, column_type)
    return Column(field, saved.missing, saved.numerals, dates, saved.drops_zeros)
