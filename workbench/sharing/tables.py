"""Tables as a file, in any format that write_file has."""

from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from workbench.core.base.errors import BoxError, FlowError
from workbench.core.box.box import Ending, Site
from workbench.core.rows.batch import Stream, numbered
from workbench.sharing.progress import Progress, unwatched
from workbench.streams.writing.write_file import WriteFile, WriteFileParams

_BATCH_ROWS = 16_384


class InParts(NamedTuple):
    """A table that may be too large for memory. It has about `length` rows."""

    schema: pa.Schema
    parts: Iterable[pa.RecordBatch]
    length: int


def save_table(table: pa.Table | InParts, path: Path, progress: Progress = unwatched) -> None:
    """Write a table, whole or not at all. In SQLite, the table is named after the file. Raises FlowError."""
    save_tables({path.stem: table}, path, progress)


def save_tables(tables: Mapping[str, pa.Table | InParts], path: Path, progress: Progress = unwatched) -> None:
    """Write tables. Nothing is replaced until all are written. Only SQLite holds more than one. Raises FlowError."""
    tables = {
        name: it if isinstance(it, InParts) else InParts(it.schema, it.to_batches(), len(it))
        for name, it in tables.items()
    }
    ending, done, total = Ending.FAILED, 0, sum(table.length for table in tables.values())
    try:
        sites = (Site(name, path.parent, {}, {"rows": Stream(table.schema)}) for name, table in tables.items())
        writers = [WriteFile(WriteFileParams(path=path.name), site) for site in sites]
        if len(writers) > 1 and writers[0].table is None:
            raise BoxError(f'only SQLite holds several tables, so end the name in .sqlite, not "{path.suffix}"')
        with ExitStack() as opened:
            for writer, table in zip(writers, tables.values(), strict=True):
                opened.callback(lambda writer: writer.close(ending), writer)
                writer.open()
                for rows in _batches(table):
                    progress(done / max(1, total))
                    deque(writer.process({"rows": numbered(rows, done)}), maxlen=0)
                    done += len(rows)
            for writer in writers:
                writer.finish()
            ending = Ending.DONE
    except BoxError as error:
        raise FlowError(str(error)) from None


def _batches(table: InParts) -> Iterable[pa.RecordBatch]:
    return (part.slice(at, _BATCH_ROWS) for part in table.parts for at in range(0, len(part), _BATCH_ROWS))
