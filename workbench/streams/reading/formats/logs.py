"""Log lines, split by a regular expression with named groups."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting.blocks import Block
from workbench.streams.reading.splitting.grid import Grid
from workbench.streams.reading.splitting.text import NOT_TEXT, NeedsMore, Start, is_utf8, shown
from workbench.streams.reading.tables.table import Table
from workbench.streams.reading.values.infer import Findings, Inference, MayBe
from workbench.streams.reading.values.tally import Tallies, Tally

_IN_QUOTES = r'(?:[^"\\]|\\.)*'
PRESETS = {
    "app": (
        r"^\[?(?P<time>\d{4}-\d\d-\d\d[ T][\d:]{8}(?:[.,]\d+)?(?:Z|[+-][\d:]+)?)\]? [ -]*(?:(?P<source>\S+) - )?"
        r"\[?(?P<level>TRACE|DEBUG|INFO|NOTICE|WARNING|WARN|ERROR|CRITICAL|FATAL)\]?:? [ -]*(?P<message>.*)$"
    ),
    "syslog": (
        r"^(?:<\d+>(?:1 )?)?(?P<time>[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d(?:\.\d+)?"
        r"|\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)) "
        r"(?P<host>[^ ,;]+) (?P<program>[^ :\[]+)(?:\[(?P<pid>\d+)\])?:? ?(?P<message>.*)$"
    ),
    "web": (
        r"^(?:\S+:\d+ )?(?P<client>\S+) \S+ (?P<user>\S+) \[(?P<time>[^\]]+)\] "
        rf'"(?:(?P<method>[A-Z]+) )?(?P<path>{_IN_QUOTES}?)(?: (?P<protocol>HTTP/[\d.]+))?" (?P<status>\d{{3}}) '
        rf'(?P<bytes>\d+|-)(?: "(?P<referrer>{_IN_QUOTES})" "(?P<agent>{_IN_QUOTES})")?'
    ),
    "lines": r"^(?P<line>.*)$",
}
_LEVEL = r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|CRITICAL|FATAL|SEVERE)\b"
_STAMP = r"^(?:[^,;|\t]{0,80}\d\d:\d\d:\d\d(?:,\d{3}\b)?|\[ *\d+\.\d+\])"
_ENTRY = re.compile(
    rf"{_STAMP}[^,;|\t]*? [^\w,;|\t]*(?:[A-Za-z][a-z]{{2}}|{_LEVEL})|^[^,;|\t]{{0,80}}{_LEVEL}[\]:]* +\S"
)
_DRESSED = re.compile(rf"{_LEVEL}|\] |\w=|[a-z]: |:\d\d,\d{{3}} ")


@dataclass(kw_only=True)
class LogLayout(Table):
    pattern: str

    def typed(self, tallies: Tallies, inference: Inference) -> Self:
        if self.pattern in PRESETS.values() and self.options.missing is None:
            inference = replace(inference, options=self.options.model_copy(update={"missing": ["-"]}))
        return super().typed(tallies, replace(inference, delimiter=","))

    def may_be(self, name: str, tallies: Mapping[str, Tally]) -> MayBe:
        values = ("time", "bytes") if self.options.literal else ("time", "bytes", "status")
        return MayBe.TEXT if self.pattern in PRESETS.values() and name not in values else MayBe.ANYTHING

    def split(self, block: Block) -> Grid:
        written, numbers = block.lines()
        faults, lines = {}, written
        if not is_utf8(block.data):
            faults = {record: NOT_TEXT for record, line in enumerate(written.to_pylist()) if not is_utf8(line)}
            lines = Block(block.data.decode(errors="replace").encode(), 0).lines()[0]
        lines = pc.utf8_rtrim(lines.cast(pa.string()), "\r \t")
        groups = pc.extract_regex(lines, self.pattern)
        is_unmatched = groups.is_null().to_numpy(zero_copy_only=False) & (pc.binary_length(lines).to_numpy() > 0)
        faults = dict.fromkeys(np.flatnonzero(is_unmatched).tolist(), "it does not match the pattern") | faults
        by_record = np.arange(self.width * len(lines)).reshape(self.width, -1).T.ravel()
        cells = pa.concat_arrays(groups.flatten()).take(by_record)
        starts = np.arange(len(lines) + 1) * self.width
        quoted = np.zeros(len(cells), np.bool_)
        return Grid(cells, quoted, starts, numbers, lambda r: shown(written[r].as_py()), faults)


def guess_preset(lines: Sequence[str]) -> str | None:
    filled = pa.array([line for line in lines[:100] if line.strip()], pa.string())
    matches = {name: pc.match_substring_regex(filled, pattern).true_count for name, pattern in PRESETS.items()}
    return next((name for name, times in matches.items() if 2 * times > len(filled) and name != "lines"), None)


def looks_like_log(lines: Sequence[str], rows: Sequence[Sequence[str]], delimiter: str, name: str) -> bool:
    """Its lines run on in words after a time or a level, and are no even `rows` under a header."""
    lines = [line for line in lines[:200] if line.strip() and not line.startswith(("#", " ", "\t"))]
    width, times = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    is_even = times >= 0.9 * len(rows)
    if (
        not lines
        or not rows
        or (
            is_even
            and len(rows[0]) == width
            and not re.search(r"\d|^$", "".join(rows[0]))
            and not _ENTRY.match(lines[0])
        )
    ):
        return False
    entries = [line for line in lines if _ENTRY.match(line)]
    if 2 * len(entries) > len(lines):
        return not is_even or width == 1 or 2 * sum(map(bool, map(_DRESSED.search, entries))) > len(entries)
    return ".log" in name.lower() and delimiter == " " and not is_even


def compiled(written: str) -> str:
    """The pattern as pyarrow wants it, with no group that lacks a name."""
    pieces = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\((?!\?)|\(\?<(?=\w)")
    pattern = PRESETS.get(written) or pieces.sub(lambda m: {"(": "(?:", "(?<": "(?P<"}.get(m[0], m[0]), written)
    try:
        groups = count_groups(pattern)
    except pa.ArrowInvalid as error:
        raise BoxError(f"pattern is not a regular expression in RE2's syntax: {error}", "pattern") from None
    if not groups:
        raise BoxError(r"pattern must be a preset, or name each column, as in (?P<level>\w+): (?P<text>.*)", "pattern")
    return pattern


def count_groups(pattern: str) -> int:
    return pc.extract_regex(pa.array([""], pa.string()), pattern).type.num_fields


def guess_log(start: Start, options: Options) -> LogLayout:
    lines = [line.rstrip() for line in start.lines[options.skip or 0 :] if line.strip()]
    written = options.pattern or guess_preset(lines) or "lines"
    pattern = compiled(written)
    groups = pc.extract_regex(pa.array(lines, pa.string()), pattern).drop_null()
    if not len(groups):
        example = f', such as "{lines[0][:60]}"' if lines else ""
        raise NeedsMore(f"pattern matches none of the first lines of {start.name}{example}", "pattern")
    findings, is_preset = Findings(), written in PRESETS
    findings.add(
        "whole lines (set pattern to split them)"
        if written == "lines"
        else f"{written} log lines"
        if is_preset
        else "log lines",
        format="log",
        pattern=written,
    )
    names = [group.name for group in groups.type]
    return LogLayout.untyped(names, options=options, skip_lines=options.skip or 0, findings=findings, pattern=pattern)
