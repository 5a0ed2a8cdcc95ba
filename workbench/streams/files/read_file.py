"""The read_file box."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice, takewhile
from pathlib import Path
from typing import Literal

import pyarrow as pa

from workbench.core.batch import Batch, Kind, Stream
from workbench.core.box import Batches, Ending, Port, Site, Source
from workbench.core.columns import require
from workbench.core.errors import BoxError, suggest
from workbench.core.figures import count, listing
from workbench.core.kernels import load_kernels
from workbench.core.pacing import PacedParams, check_pace
from workbench.core.params import param
from workbench.streams.files import arff, sniff, text
from workbench.streams.files.baskets import BasketLayout
from workbench.streams.files.layout import REJECTED_SCHEMA, Layout, Parsed

_PARSERS = 2
_BLOCKS_AHEAD = 3
_TABLE_SUFFIXES = (".csv", ".tsv")


class ReadFileParams(PacedParams):
    path: str = param(..., "The file to read, relative to the flow file.", role="input file")
    format: Literal["csv", "arff", "baskets"] | None = param(None, "The kind of file.", null="guess")
    header: bool | None = param(None, "Whether the first row names the columns.", null="guess")
    delimiter: str | None = param(None, 'The character between values; "tab" and "space" work too.', null="guess")
    decimal: Literal[".", ","] | None = param(None, "The decimal mark.", null="guess")
    encoding: str | None = param(None, "Such as utf-8, cp1252 or utf-16.", null="guess")
    skip: int | None = param(None, "How many lines stand above the table.", least=0, most=1000, null="guess")
    missing: list[str] | None = param(None, "What marks a missing value, beside an empty cell.", null="the usual marks")
    short_rows: Literal["pad", "reject"] | None = param(
        None, "What to do with a row that lacks its last cells.", null="pad if many do"
    )
    text_columns: list[str] = param([], "Columns to read as categories even if they look like numbers.")


class ReadFile(Source[ReadFileParams]):
    """Reads a CSV, ARFF or basket file.

    The format, encoding, delimiter, header and column types are guessed from the start of the file. The guesses are
    shown, and each has a parameter that overrides it. Baskets come as one column, `items`. A row that cannot be read
    goes to `rejected`, with its line number and the reason.
    """

    name = "read_file"
    family = "Sources"
    icon = "file-table-outline"
    params_model = ReadFileParams
    outputs = (
        Port("rows", "The file's rows or baskets.", (Kind.ROWS, Kind.BASKETS)),
        Port("rejected", "row, line, reason and text of each row that could not be read.", (Kind.ROWS,)),
    )

    def __init__(self, params: ReadFileParams, site: Site) -> None:
        super().__init__(params, site)
        check_pace(params)
        self._path = _existing(site.path(params.path))
        lines, self._encoding = text.read_start(self._path, params.encoding)
        self._layout = layout = self._guess_layout(lines)
        require(Stream(layout.schema, name=self._path.name), params.text_columns, "text_columns")
        if layout.kind is Kind.ROWS:
            layout.schema = pa.schema(
                pa.field(c.name, pa.string()) if c.name in params.text_columns else c for c in layout.schema
            )
        guesses = [*layout.guesses, *([] if self._encoding.startswith("utf-8") else [self._encoding])]
        self.notes["layout"] = f"Read as {', '.join(guesses)}."
        if layout.kind is Kind.ROWS:
            texts = [column.name for column in layout.schema if column.type == pa.string()]
            numbers = count(len(layout.schema) - len(texts), "column")
            self.notes["types"] = f"Numbers in {numbers}; text in {listing(texts) or 'none'}."
        self.reads.append(self._path)
        self.streams = {"rows": Stream(layout.schema, layout.kind), "rejected": Stream(REJECTED_SCHEMA)}
        self._pool: ThreadPoolExecutor | None = None
        self._ahead: deque[Future[Parsed]] = deque()
        self._parsed: tuple[Batch, ...] = ()
        self._position = self._parsed_to = 0

    def _guess_layout(self, lines: Sequence[str]) -> Layout:
        params, suffix = self.params, self._path.suffix.lower()
        layout: Layout
        if params.format == "arff" or (params.format is None and (suffix == ".arff" or arff.looks_like_arff(lines))):
            with self._path.open(encoding=self._encoding, errors="replace") as file:
                layout = arff.read_header((line.lstrip("\ufeff") for line in file), params.missing)
            layout.guesses.append("ARFF")
            return layout
        if params.format is None and suffix in (".json", ".jsonl", ".ndjson"):
            raise BoxError(f"{self._path.name} is JSON; read_file reads CSV, ARFF and baskets", "path")
        if params.format != "baskets" and not any(map(str.strip, lines)):
            raise BoxError(f"{self._path.name} is empty", "path")
        comments = len(list(takewhile(lambda line: line.startswith("# ") or not line.strip(), lines)))
        skip = comments if params.skip is None and comments < len(lines) else params.skip or 0
        delimiter = self._delimiter() or sniff.guess_delimiter(lines[skip:], spaces=suffix not in _TABLE_SUFFIXES)
        rows = sniff.sample(lines[skip:], delimiter)
        may_be_baskets = params.format is None and not params.header
        if params.format == "baskets" or (may_be_baskets and sniff.looks_like_baskets(rows, delimiter)):
            skip += rows[0][0] if params.header and rows else 1 if sniff.stated_delimiter(lines[skip:]) else 0
            return BasketLayout.of(
                delimiter, skip, ["baskets", f"split at {sniff.DELIMITER_NAMES.get(delimiter, delimiter)}"]
            )
        layout = sniff.guess_table(
            lines,
            delimiter,
            header=params.header,
            skip=params.skip,
            decimal=params.decimal,
            missing=params.missing,
            short_rows=params.short_rows,
        )
        layout.guesses.insert(0, "a table")
        return layout

    def _delimiter(self) -> str | None:
        written = self.params.delimiter
        delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(written or "", written)
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
            raise BoxError("delimiter must be one ASCII character, other than a quote or a line end", "delimiter")
        return delimiter

    def open(self) -> None:
        load_kernels(text.__name__)
        self._blocks = text.blocks(self._path, self._encoding, self._layout.skip_lines, self._layout.quoted_after)
        self._pool = ThreadPoolExecutor(_PARSERS, "parser")

    @property
    def is_spent(self) -> bool:
        return self._position == self._parsed_to and not self._ahead

    def read(self, limit: int) -> Batches | None:
        assert self._pool is not None
        while self._position == self._parsed_to:
            for block in islice(self._blocks, _BLOCKS_AHEAD - len(self._ahead)):
                self._ahead.append(self._pool.submit(self._layout.parse, block))
            if not self._ahead:
                return None
            parsed = self._ahead.popleft().result()
            self._parsed = parsed.numbered_after(self._position)
            self._parsed_to += len(parsed)
        self._position = min(self._position + limit, self._parsed_to)
        (rows, later_rows), (rejected, later_rejected) = (batch.split(self._position + 1) for batch in self._parsed)
        self._parsed = (later_rows, later_rejected)
        if len(rejected) and not self.rejected:
            first = rejected.rows.slice(0, 1).to_pylist()[0]
            self.notes["rejected"] = f"The first row rejected was on line {first['line']:,}: {first['reason']}."
        self.rejected += len(rejected)
        return {"rows": rows, "rejected": rejected}

    def close(self, ending: Ending) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._blocks.close()
        self._ahead.clear()

    def summary(self) -> str:
        return f"read {count(self._position, 'row')}" + (
            f", of which {self.rejected:,} rejected" if self.rejected else ""
        )


def _existing(path: Path) -> Path:
    if path.is_file():
        return path
    if path.exists():
        raise BoxError(f"{path} is not a file", "path")
    hint = (
        suggest(path.name, (other.name for other in islice(path.parent.iterdir(), 2000)))
        if path.parent.is_dir()
        else ""
    )
    raise BoxError(f"no file {path}{hint if 'did you' in hint else ''}", "path")
