"""Columns that are stored as the names of folders, as Hive and Spark store year=2024."""

from collections.abc import Iterable
from urllib.parse import unquote

import pyarrow as pa

from workbench.streams.files.contents import Contents
from workbench.streams.reading.values.infer import Inference, Sample
from workbench.streams.reading.values.tally import tally_of

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Partitions:
    """For the files of these names. A column that the files have themselves is left as they have it."""

    def __init__(self, names: Iterable[str], contents: Contents) -> None:
        found = {name: dict(part.split("=", 1) for part in name.split("/")[:-1] if "=" in part[1:]) for name in names}
        self._places, self._columns = {name: place for place, name in enumerate(found)}, {}
        for key in dict.fromkeys(key for pairs in found.values() for key in pairs):
            if (name := unquote(key)) not in contents.schema.names:
                cells = pa.array([unquote(pairs.get(key, "")).replace(_NO_VALUE, "") for pairs in found.values()])
                inference = Inference(contents.options, contents.calendar, contents.findings)
                (column,) = inference.columns([Sample(name, tally_of(cells))])
                values, misfits = column.convert(cells)
                self._columns[name] = cells if misfits.any() else values
                contents.findings.add(f'"{name}" from the names of folders')

    def added(self, rows: pa.RecordBatch, file: str) -> pa.RecordBatch:
        for name, values in self._columns.items():
            rows = rows.append_column(name, pa.repeat(values[self._places.get(file, 0)], len(rows)))
        return rows
