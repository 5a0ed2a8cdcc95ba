"""The read_xml box."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Annotated

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Ending, Port, Site
from workbench.core.box.pacing import PacedParams, check_pace
from workbench.core.box.params import param
from workbench.core.box.roles import ReadsFiles, Recovers
from workbench.core.box.source import Source
from workbench.core.rows.batch import Stream, numbered
from workbench.streams.conventions import digest
from workbench.streams.files.originals import Original, blaming_changes, check_all
from workbench.streams.files.paths import Paths
from workbench.streams.files.readings import Fingerprint
from workbench.streams.files.text_files import unpacked
from workbench.streams.reading.splitting.text import MAX_RECORD_BYTES, check_encoding
from workbench.streams.sequences.xml_events import Event, XmlDocument

_SCHEMA = pa.schema(
    dict.fromkeys(("kind", "element", "attribute", "value"), pa.string()) | dict.fromkeys(("depth", "line"), pa.int64())
)
_ROWS_AT_ONCE = 16_384
_BLOCKS_CHECKED = 4


class ReadXmlParams(PacedParams):
    path: str = param(
        ..., "A file, a folder or a pattern such as orders/*.xml. It is relative to the flow file.", role="input file"
    )
    encoding: str | None = param(None, "Such as utf-8, cp1252 or utf-16.", null="as the file says", rare=True)
    as_written: bool = param(
        False, "Add no default attributes, and believe a declared encoding even against the bytes.", rare=True
    )


@stateful("read xml")
class ReadXml(ReadsFiles, Recovers, Source[ReadXmlParams]):
    """Reads XML as a row for each opening tag, attribute, text and closing tag.

    `kind` is `open`, `attribute`, `text` or `close`. `element` and `depth` are those of the element that the row
    belongs to, and `value` holds a text or an attribute's value. To turn elements into records, add a `match` box.
    A file may be of any size, and compressed. One that declares entities is refused, and a DTD is never fetched.
    """

    name = "read_xml"
    family = "Sources"
    icon = "xml"
    params_model = ReadXmlParams
    outputs = (Port("rows", "The events, in the order of the file."),)

    _given: Annotated[int, Field("rows")]
    _waiting: Annotated[list[Event], UNSAVED]
    _in_hand: Annotated[list[Original], UNSAVED]
    """The files that have given events since the last rows were handed on."""
    _share: Annotated[float, UNSAVED]

    def __init__(self, params: ReadXmlParams, site: Site) -> None:
        super().__init__(params, site)
        check_pace(params)
        check_encoding(params.encoding)
        self._paths = Paths(site.path(params.path))
        self.reads = self._paths.existing()
        self.streams["rows"] = Stream(_SCHEMA, bookkeeping=("line",))
        self._given, self._share, self._seen = 0, 0.0, Fingerprint()
        self._waiting, self._in_hand = [], []
        on_step = partial(site.occasion.on_progress, site.name, 0.0)
        self._originals = {} if site.occasion.is_check else {str(it): Original(it, on_step) for it in self.reads}
        with closing(self._all_blocks()) as blocks:
            self._first = list(chain.from_iterable(islice(blocks, _BLOCKS_CHECKED)))[:100]
        self._blocks, self._share = self._all_blocks(), 0.0

    def would_read(self, path: Path) -> bool:
        return self._paths.would_match(path)

    def beginning(self) -> list[str]:
        return [digest(*event) for event in self._first]

    def progress(self) -> float | None:
        return self._share

    def read(self, limit: int) -> Batches | None:
        limit, characters = min(limit, _ROWS_AT_ONCE), 0
        while len(self._waiting) < limit and characters < MAX_RECORD_BYTES:
            with blaming_changes(self._originals):
                if (events := next(self._blocks, None)) is None:
                    break
            self._waiting += events
            characters += sum([len(event[3] or "") for event in events])
        events, self._waiting = self._waiting[:limit], self._waiting[limit:]
        if not events:
            return None
        for original in self._in_hand:
            original.check(is_last=False)
        del self._in_hand[:-1]
        self._given += len(events)
        columns = [
            pa.array(map(itemgetter(at), events), kind, size=len(events)) for at, kind in enumerate(_SCHEMA.types)
        ]
        rows = pa.record_batch(columns, schema=_SCHEMA)
        if self.recovery is not None:
            self._seen.add(rows)
        return {"rows": numbered(rows, self._given - len(events))}

    def check_whole(self) -> None:
        check_all(self._originals)

    @property
    def _digest(self) -> Annotated[str, Field("digest")]:
        return self._seen.digest

    @_digest.setter
    def _digest(self, saved: str) -> None:
        """A parser cannot be saved, so the rows that had been given are read again."""
        rows, self._given = self._given, 0
        while self._given < rows and self.read(rows - self._given):
            pass
        if self._seen.digest != saved:
            raise BoxError(f"{self._paths.path.name} no longer begins with the {rows:,} rows that were read")

    def close(self, ending: Ending) -> None:
        self._blocks.close()

    def summary(self) -> str:
        return f"read {count(self._given, 'row')}"

    def _all_blocks(self) -> Generator[list[Event], None, None]:
        sizes, done = [path.stat().st_size for path in self.reads], 0
        total = max(1, sum(sizes))
        for path, size in zip(self.reads, sizes, strict=True):
            original = self._originals.get(str(path))
            self._in_hand += [original] if original else []
            with original.open(has_lines=False) if original else path.open("rb") as raw, unpacked(raw, path) as file:
                document = XmlDocument(file, self._paths.name_of(path), self.params.encoding, self.params.as_written)
                if self.params.encoding is None:
                    self.guesses.setdefault("encoding", document.encoding.removesuffix("-sig"))
                if document.remark:
                    self.notes["encoding"] = document.remark
                if document.is_empty:
                    self.notes["empty"] = f"{self._paths.name_of(path)} is empty."
                for events in document.events():
                    self._share = (done + raw.tell()) / total
                    yield events
            done += size
