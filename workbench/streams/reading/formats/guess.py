"""Telling the format of some text from its start and its name."""

import re
from collections import Counter
from collections.abc import Sequence
from http import HTTPStatus
from itertools import takewhile

from workbench.core.base.errors import BoxError
from workbench.streams.reading.formats import arff, baskets, json_layout, logs
from workbench.streams.reading.formats.csv_layout import CsvLayout
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting import text
from workbench.streams.reading.splitting.grid import sample, stated_delimiter
from workbench.streams.reading.splitting.text import NeedsMore, Start
from workbench.streams.reading.tables import sniff
from workbench.streams.reading.tables.layout import Layout
from workbench.streams.reading.values.dates import Calendar
from workbench.streams.reading.values.infer import Findings
from workbench.streams.reading.values.numerals import is_numeric
from workbench.streams.reading.values.spellings import looks_like_date

_DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SPELT = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_ROWS = 1000
_OTHER_FORMATS = (
    (r"[-+\d.,e]+(\s+qid:\d+)?(\s+(?!\d\d?:\d\d$)\d+:[-+\d.eE]++)+(\s*#.*)?", 0.5, "libsvm's sparse format"),
    (r"@(CONVERTED_FROM_\w+|ITEM=-?\d+=.*)", 0, "SPMF's format with names for items"),
    (r"(?:(?:<\d+> )?(?:\d+ )++-1 )+-2", 0.8, "SPMF's format for sequences"),
    (r"\d+( \d+)+:[\d.]+:\d+( \d+)+", 0.5, "SPMF's format with utilities"),
    (r"[\d ,=>-]+ #SUP: .*", 0.5, "SPMF's format for results"),
)
"""A line of each, the share of lines that must be like it, and its name. All could pass for tables or baskets."""

_STATUS = "|".join(re.escape(it.phrase) for it in HTTPStatus if it >= 400)
_NO_DATA = (
    (r"(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<(!doctype html|html|head|body)\b", "a web page"),
    (r"<(title|h1|meta|script|br)\b(?![^\n]*[,;\t][^>\n]*(\n|\Z))", "a web page"),  # unless more names follow
    (r"<\?xml|<error>", "XML, for read_xml"),
    (rf"(http\S* )?(error\W*)?([45]\d\d\W*(error\W*)?)?({_STATUS}|access denied)\W*\Z", "a server's error message"),
    (r"version https://git-lfs", "a Git LFS pointer"),
    (r"%PDF-", "a PDF"),
)
"""The start of what a failed download leaves, and its name. All could pass for a header with few rows or none."""
_JSON_ERROR = re.compile(r'\s*\{(?=[^\[]*"(errors?|message|detail)"\s*:)(?!.*\}\s*\{).*\}\s*', re.DOTALL)


def check_options(options: Options) -> None:
    """Refuse what is wrong whatever the text."""
    delimiter = _SPELT.get(options.delimiter or "", options.delimiter)
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
        raise BoxError("delimiter must be one ASCII character, other than a quote or a line end", "delimiter")
    text.check_encoding(options.encoding)
    if options.pattern is not None:
        logs.compiled(options.pattern)


def refuse_if_no_data(start: Start, options: Options) -> None:
    if options.literal or options.skip or options.pattern:
        return
    body = start.text[:5000].lstrip()
    kinds = [name for pattern, name in _NO_DATA if re.match(pattern, body, re.IGNORECASE | re.DOTALL)]
    if re.search(r"(?i)\.[ct]sv$", start.name) and _JSON_ERROR.fullmatch(body):
        kinds.append("a server's error message")
    if kinds and not start.is_live:
        title = re.search(r"(?i)<(?:title|h1|message)[^>]*>([^<]+)", body)
        said = " ".join((title[1] if title else body).split())[:80]
        raise BoxError(f'{start.name} is not a table but {kinds[0]} ("{said}"); did its download fail?', "path")


def guess_layout(start: Start, options: Options, calendar: Calendar, format: str | None) -> Layout:
    if start.text.count("\0") > max(1, len(start.text) // 100):
        raise BoxError(f"{start.name} is not a text file", "path")
    lines, name = start.lines, start.name.lower()
    if not start.text.strip():
        if format == "baskets" and start.is_whole:
            return baskets.BasketLayout()
        raise NeedsMore(f"{start.name} is empty", "path")
    is_open = format is None and options.delimiter is None and options.pattern is None
    is_json = json_layout.looks_like_json(start.text) or any(end in name for end in (".json", ".ndjson"))
    if format in ("json", "jsonl") or ((is_open or format == "baskets") and is_json):
        is_lines = format is None and options.records is None and (".jsonl" in name or ".ndjson" in name)
        is_lines = is_lines and bool(lines) and lines[0].rstrip().endswith(("}", "]")) and not lines[0].startswith("[{")
        return json_layout.guess_json(start, options, "jsonl" if is_lines else format)
    if not lines and start.is_live and len(start.text.encode(errors="replace")) < text.MAX_RECORD_BYTES:
        raise NeedsMore(f"{start.name}: line 1 has no line end yet", "path")
    if not lines:
        raise NeedsMore(f"{start.name}: line 1 is longer than {text.MAX_RECORD_BYTES >> 20} MiB", "path")
    if format == "arff" or (is_open and (".arff" in name or arff.looks_like_arff(lines))):
        return arff.read_header(start, options, calendar)
    if format == "log" or (format is None and options.pattern) or (is_open and logs.guess_preset(lines)):
        return logs.guess_log(start, options)
    if format in (None, "baskets") and options.delimiter is None and not options.literal:
        _refuse_other_formats(lines, start.name)
    return _guess_delimited(start, options, format)


def _refuse_other_formats(lines: Sequence[str], source: str) -> None:
    filled = [line.strip() for line in lines[:200] if line.strip() and not line.startswith(("#", "%"))]
    for pattern, share, name in _OTHER_FORMATS:
        if sum(map(bool, map(re.compile(pattern).fullmatch, filled))) > share * len(filled):
            raise BoxError(f"{source} is in {name}, which cannot be read; convert it to CSV or ARFF", "path")


def _guess_delimited(start: Start, options: Options, format: str | None) -> Layout:
    lines, findings = start.lines, Findings()
    if not options.literal and options.skip is None:
        lines = _with_fields_as_header(lines)
    comments = text.count_comments(lines)
    skip = comments if options.skip is None and comments < len(lines) else options.skip or 0
    given = _SPELT.get(options.delimiter or "", options.delimiter)
    delimiter = given or _guess_delimiter(
        lines[skip:], spaces=not any(it in start.name.lower() for it in (".csv", ".tsv"))
    )
    cells = [row.cells for row in sample(lines[skip:], delimiter, _SAMPLE_ROWS)]
    is_open = not (given or options.literal)
    if is_open and format is None and logs.looks_like_log(lines[skip:], cells, delimiter, start.name):
        return logs.guess_log(start, options)
    if format == "baskets" or (format is None and not options.header and not options.names):
        is_rare = 2 * sum(len(each) > 1 for each in cells) < len(cells)
        marks = ",;\t| " if is_rare else "," if delimiter == " " else ""
        if is_open and (rare := baskets.rare_delimiter(lines[skip:], marks, start.name)):
            format, delimiter = "baskets", rare
        if layout := baskets.guess_baskets(start, skip, delimiter, options, is_certain=format == "baskets"):
            _describe(layout.findings, "baskets", delimiter)
            return layout
    _describe(findings, "csv", delimiter)
    if options.skip is None and skip:
        lines = _without_comments(lines, skip, delimiter)
    table = sniff.guess_table(rows := sample(lines, delimiter), start, options, findings, delimiter=delimiter)
    is_signed = bool(table.header) and sniff.is_signed(rows[0])
    return CsvLayout.like(table, delimiter=delimiter, is_signed=is_signed)


def _describe(findings: Findings, format: str, delimiter: str) -> None:
    kind, marks = "a table" if format == "csv" else format, _DELIMITER_NAMES.get(delimiter, delimiter)
    findings.remarks.insert(0, f"{kind}, split at {marks}")
    findings.add("", format=format, delimiter={"\t": "tab", " ": "space"}.get(delimiter, delimiter))


def _with_fields_as_header(lines: list[str]) -> list[str]:
    """W3C's and Zeek's logs name their columns in one of the comments at the top."""
    top = list(takewhile(lambda line: line.startswith("#"), lines))
    names = [found[1] for line in top if (found := re.fullmatch(r"#[Ff]ields:?\s(.+)", line))]
    return [*[""] * (len(top) - 1), names[0], *lines[len(top) :]] if names else lines


def _without_comments(lines: Sequence[str], comments: int, delimiter: str) -> list[str]:
    """The first lines made blank, but for a last one that names the columns of numbers below it."""
    last = lines[comments - 1].removeprefix("# " if delimiter == " " else "")
    rows = [row.cells for row in sample([last, lines[comments]], delimiter)]
    is_header = len(rows) == 2 and len(rows[0]) == len(rows[1]) > 1 and any(map(is_numeric, rows[1]))
    is_header = is_header and not any(map(is_numeric, rows[0]))
    return [*[""] * (comments - 1), last if is_header else "", *lines[comments:]]


def _guess_delimiter(lines: Sequence[str], *, spaces: bool) -> str:
    """The one that splits the most lines, and those most evenly. Commas lose a tie, as they also occur in values."""
    if stated := stated_delimiter(lines):
        return stated

    def merit(delimiter: str) -> float:
        widths = [len(row.cells) for row in sample(lines[:1000], delimiter, 200)]
        split = Counter(width for width in widths if width > 1)
        return (split.total() + max(split.values())) / len(widths) if split and 2 * split.total() >= len(widths) else 0

    best = max("\t;|,", key=merit)
    filled = [line.strip() for line in lines[:_SAMPLE_ROWS] if line.strip()]
    has_one_name = len(filled) > 1 and "," not in filled[0] and not is_numeric(filled[0])
    if has_one_name and best in ",\t" and all(is_numeric(line) or looks_like_date(line) for line in filled[1:]):
        return ";" if any("," in line for line in filled) else ","  # one column, whatever its values hold
    return best if merit(best) else " " if spaces and merit(" ") and not looks_like_date(filled[0]) else ","
