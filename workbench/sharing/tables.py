"""A table in memory as a file, in any format that write_file has."""

from collections import deque
from pathlib import Path

import pyarrow as pa

from workbench.core.batch import Stream, numbered
from workbench.core.box import Ending, Site
from workbench.core.errors import BoxError, FlowError
from workbench.sharing.progress import Progress, unwatched
from workbench.streams.writing.write_file import WriteFile, WriteFileParams

_BATCH_ROWS = 16_384


def save_table(table: pa.Table, path: Path, progress: Progress = unwatched) -> None:
    """All or nothing. In SQLite, the table is named after the file. Raises FlowError."""
    site = Site(path.stem, path.parent, {}, {"rows": Stream(table.schema)})
    try:
        writer, ending = WriteFile(WriteFileParams(path=path.name), site), Ending.FAILED
        try:
            writer.open()
            done = 0
            for rows in table.to_batches(_BATCH_ROWS):
                progress(done / max(1, len(table)))
                deque(writer.process({"rows": numbered(rows, done)}), maxlen=0)
                done += len(rows)
            writer.finish()
            ending = Ending.DONE
        finally:
            writer.close(ending)
    except BoxError as error:
        raise FlowError(str(error)) from None
