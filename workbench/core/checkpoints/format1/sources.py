"""The rules for the boxes that read files and feeds."""

from typing import Any

import pyarrow as pa

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

_FORMATS = {
    "CsvLayout": "csv",
    "ArffLayout": "arff",
    "JsonLayout": "json",
    "LogLayout": "log",
    "BasketLayout": "baskets",
}
_TYPES = {
    pa.string(): "text",
    pa.float64(): "number",
    pa.int64(): "whole number",
    pa.bool_(): "truth",
    pa.list_(pa.string()): "list",
    pa.date32(): "date",
}

copied(CLASSES, "streams.files.readings:Reading", "file reading", "stamp records digest is_whole")
copied(CLASSES, "streams.reading.infer:Findings", "findings", "remarks guesses")
copied(CLASSES, "streams.reading.json_document:Document", "json document", "offset in_array key")
copied(CLASSES, "streams.reading.layout:Parsed", "parsed rows", "rows rejections notes origin")
copied(CLASSES, "streams.reading.layout:Rejection", "rejection", "place line reason text")
copied(CLASSES, "streams.reading.numerals:Numerals", "number spelling", "decimal thousands units is_accounting")


@rule(BOXES, "read_xml")
def _read_xml(old: Old) -> Sections:
    return section("read xml", old, "digest", rows=old.given)


@rule(BOXES, "read_file")
def _read_file(old: Old) -> Sections:
    followed = old._live.places if "_live" in vars(old) else {}
    return _reader(old) + section("read file", files=old.readings, followed=followed)


@rule(BOXES, "read_kafka")
def _read_kafka(old: Old) -> Sections:
    return _reader(old) + section("read kafka", beginning=old.first, offsets=old._live.places)


@rule(BOXES, "read_tcp", "read_mqtt")
def _reader(old: Old) -> Sections:
    (records, rejected, untimed), loaded, waiting = old.counts, vars(old).get("loaded", ()), None
    if any(len(batch.rows) for batch in loaded):
        waiting = section("rows read ahead", rows=loaded[0].rows, rejected=loaded[1].rows)
    own = section("reader", records=records, untimed=untimed, live=vars(old).get("_live"), waiting=waiting)
    return section("box", notes=old.told, rejected=rejected) + own


@rule(CLASSES, "streams.files.follow:Place")
def _place(old: Old) -> Sections:
    return section("followed file", old, "offset mark lacks_header", inode=str(old.inode))


@rule(CLASSES, "streams.reading.live:Live")
def _live(old: Old) -> Sections:
    return section(
        "live input",
        old,
        "_unreadable parsed",
        first_file=old._first,
        format=old._layout and _format(old._layout),
        origins={name: _origin(channel, old._layout) for name, channel in old._channels.items()},
    )


def _origin(channel: Old, first: Old) -> Sections:
    reading = None
    if channel.layout is not None:
        reading = (_dialect(channel.layout, first), channel._decoder, channel._cutter)
    return section("origin", channel, "gathered has_ended is_cut", reading=reading)


@rule(CLASSES, "streams.reading.text:Decoder")
def _decoder(old: Old) -> Sections:
    undecoded, mode = old._decoder or (b"", 0)
    left = {"has_begun": not old._is_first, "ends_in_return": bool(old._carried), "undecoded": undecoded, "mode": mode}
    return section("decoding", old, "encoding line_end", **left)


@rule(CLASSES, "streams.reading.blocks:Cutter", "streams.reading.json_document:DocumentCutter")
def _cutter(old: Old) -> Sections:
    return section(
        "unfinished record",
        text=old.pending,
        line=old.line,
        is_too_long=old._is_discarding,
        bytes_to_skip=vars(old).get("_to_skip", 0),
        is_after_array=vars(old).get("_is_closed", False),
    )


def _format(layout: Old) -> Sections:
    own, pattern = vars(layout), layout.findings.guesses.get("pattern")
    columns, paths = own.get("columns", ()), own.get("paths")
    return section(
        "text format",
        format=_FORMATS[layout.old_class.partition(":")[2]],
        columns=[_column(it, paths[at] if paths else None, own.get("written")) for at, it in enumerate(columns)],
        dialect=_dialect(layout, layout),
        findings=layout.findings,
        log_preset=pattern if pattern in ("app", "syslog", "web") else None,
        footer=layout.footer.rows if "footer" in own else 0,
        baskets_have_header=own.get("has_header", False),
        **{name: own.get(name, False) for name in ("pads", "keeps_empty", "trusts_quotes")},
    )


def _dialect(layout: Old, first: Old) -> Sections:
    own, marks = vars(layout), None
    if "columns" in own and own.get("delimiter") != vars(first).get("delimiter"):
        marks = (layout.columns[0].numerals.decimal, layout.columns[0].numerals.thousands)
    places = own.get("places", [])
    return section(
        "dialect",
        layout,
        "skip_lines notes",
        delimiter=own.get("delimiter"),
        header=own.get("header", []),
        width=own.get("width", 0),
        places=list(range(len(layout.columns))) if isinstance(places, tuple) else places,  # a range, or else empty
        unused=own.get("unused", []),
        sparse_values=own.get("zeros", []),
        document=own.get("document"),
        refusal=own.get("reason"),
        number_marks=marks,
    )


def _column(column: Old, path: tuple[str, ...] | None, written: Any) -> Sections:
    for key in path or ():
        written = None if written is None else written.field(key).type
    field = column.field
    return section(
        "text column",
        column,
        "numerals is_plain drops_zeros dates",
        name=field.name,
        type="empty" if b"blank" in (field.metadata or {}) else _TYPES.get(field.type, "time"),
        zone=getattr(field.type, "tz", None),
        missing=column.marks,
        json_keys=path,
        json_type=None if written is None else _TYPES[written],
    )


@rule(CLASSES, "streams.reading.dates:Dates")
def _dates(old: Old) -> Sections:
    return section("date spelling", old, "order epoch is_iso", patterns=old.spellings, latest=old.calendar.latest)
