"""Splitting a sample of delimited text as the kernels would, without waiting for them to load."""

import functools
import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from workbench.streams.reading.footer import Row

_CLOSED_IN_LINE = re.compile(r'"(?:[^"\n]|"")*+"')


def stated_delimiter(lines: Sequence[str]) -> str | None:
    """Excel's way of naming the delimiter: a first line such as `sep=;`."""
    match = re.fullmatch(r'"?sep=(.)"?', lines[0]) if lines else None
    return match[1] if match else None


def count_comments(lines: Sequence[str]) -> int:
    """Of the lines at the top, blank ones included."""
    return len(list(takewhile(lambda line: line.startswith("# ") or not line.strip(), lines)))


def sample(lines: Sequence[str], delimiter: str, limit: int | None = None) -> list[Row]:
    """The first records that hold anything, with no spaces around their cells."""
    rows = islice(_records(lines, delimiter), 1 if stated_delimiter(lines) else 0, limit)
    return [row for row in rows if any(row.cells)]


def _records(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    text, at, number = "\n".join([*lines, ""]), 0, 0
    while number < len(lines):
        line, first = lines[number], number + 1
        if '"' in line:
            cells, quoted, end = _split_quoted(text, at, delimiter)
        else:
            cells = line.split() if delimiter == " " else line.split(delimiter)
            quoted, end = [""] * len(cells), at + len(line) + 1
        number, at = number + text.count("\n", at, end), end
        yield Row(first, number, [cell.strip() for cell in cells], quoted)


def _split_quoted(text: str, at: int, delimiter: str) -> tuple[list[str], list[str], int]:
    cells, quoted = [], []
    while True:
        match = _cell(delimiter).match(text, at)
        assert match is not None
        if match[1] is None and match[2].startswith('"') and not _CLOSED_IN_LINE.match(text, match.start(2)):
            return [], [], text.index("\n", at) + 1
        cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        quoted.append("" if match[1] is None else cells[-1])
        at = match.end()
        if match[0].endswith("\n"):
            return cells, quoted, at


@functools.cache
def _cell(delimiter: str) -> re.Pattern[str]:
    marks = " \t\r" if delimiter == " " else re.escape(delimiter)
    blanks = "[ \r]*" if delimiter == "\t" else "[ \r\t]*"
    return re.compile(rf'{blanks}+(?:"((?:[^"]|"")*+)"{blanks}|([^{marks}\n]*))(?:{blanks}\n|[{marks}])')
