"""Files with one basket a line."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.batch import Kind
from workbench.core.columns import ITEMS
from workbench.streams.files.layout import NOT_TEXT, Layout, Parsed, Rejection, is_unicode, reject
from workbench.streams.files.table import split_records
from workbench.streams.files.text import Block


@dataclass
class BasketLayout(Layout):
    """Spaces around an item are dropped, and so are empty items and lines with none."""

    delimiter: str = " "

    @classmethod
    def of(cls, delimiter: str, skip_lines: int, guesses: list[str]) -> "BasketLayout":
        return cls(pa.schema({"items": ITEMS}), skip_lines, delimiter, Kind.BASKETS, guesses, delimiter)

    def parse(self, block: Block) -> Parsed:
        text = block.data.decode(errors="surrogateescape")
        if '"' in text or not (text.isascii() or is_unicode(text)):
            return self._parse_carefully(text, block.first_line)
        lines = pc.split_pattern(pa.array([text]), "\n").flatten()
        split = pc.utf8_split_whitespace(lines) if self.delimiter == " " else pc.split_pattern(lines, self.delimiter)
        items = pc.utf8_trim_whitespace(split.flatten())
        filled = pc.binary_length(items).to_numpy() > 0
        offsets = np.append(0, np.cumsum(filled))[split.offsets.to_numpy()]
        offsets = offsets[np.append(True, np.diff(offsets) > 0)]
        baskets = pa.ListArray.from_arrays(offsets.astype(np.int32), items.filter(pa.array(filled)))
        return Parsed(pa.record_batch([baskets], schema=self.schema))

    def _parse_carefully(self, text: str, first_line: int) -> Parsed:
        baskets: list[list[str]] = []
        rejections: list[Rejection] = []
        for line, written, cells in split_records(text.split("\n")[:-1], self.delimiter):
            if isinstance(cells, str) or not is_unicode(written):
                reason = cells if isinstance(cells, str) else NOT_TEXT
                rejections.append(reject(len(baskets) + len(rejections), first_line + line, reason, written))
            elif items := [item for item in map(str.strip, cells) if item]:
                baskets.append(items)
        return Parsed(pa.record_batch([pa.array(baskets, ITEMS)], schema=self.schema), rejections)
