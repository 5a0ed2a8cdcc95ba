"""The rows that a search may still need, each in a numbered slot. Slot 0 is a row of nulls, which stands for none."""

from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Floats2, Ints, Ints2
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful, within
from workbench.core.box.box import total_bytes
from workbench.core.rows.batch import Batch
from workbench.core.rows.tail import RowTail, Tail
from workbench.streams.sequences import interpreter as vm
from workbench.streams.sequences import search
from workbench.streams.sequences.references import Cell, Scope
from workbench.streams.sequences.terms import RowTerms


@stateful("kept rows")
class KeptRows:
    """Each row has its cells in Arrow, for measures, and its facts and terms in arrays, for the kernels."""

    _cells: Annotated[list[RowTail], Field("cells")]
    """Each row's own cells, and those that PREV takes from earlier rows."""
    _facts: Annotated[Tail, Field("facts")]
    _values: Annotated[Tail, UNSAVED]
    _text_starts: Annotated[Tail, UNSAVED]
    _texts: Annotated[Tail, UNSAVED]

    def __init__(self, scope: Scope, terms: RowTerms) -> None:
        self._terms = terms
        self._own = [cell for cell in scope.cells if not cell.back]
        self._earlier = sorted((cell for cell in scope.cells if cell.back), key=lambda cell: cell.back)
        self.reach = max(cell.back for cell in scope.cells)
        """How far PREV looks."""
        self._schemas = [pa.schema({c.label: scope.cells[c] for c in cells}) for cells in (self._own, self._earlier)]
        self._clear()
        nulls = pa.RecordBatch.from_pylist([{}], scope.cell_stream.schema)
        self._facts.append(np.zeros((1, vm.FACTS), np.int64))
        self._add_cells(nulls)
        self._add_values(*terms.evaluate(nulls))

    @after_restore
    def _evaluate_terms(self) -> None:
        insist(
            self._facts.first == 0 < len(self) and within(self.facts[:, [vm.BEFORE, vm.PARENT]], 0, len(self)), "facts"
        )
        extents = [(tail.first, tail.stop) for tail in self._cells]
        insist(extents == [(0, len(self)), (0, len(self) if self.reach else 0)], "cells")
        self._clear_values()
        self._add_values(*self._terms.evaluate(pa.record_batch(self.take(np.arange(len(self))))))

    def __len__(self) -> int:
        return self._facts.stop

    @property
    def nbytes(self) -> int:
        return total_bytes(*self._cells, self._facts, self._values, self._text_starts, self._texts)

    @property
    def facts(self) -> Ints2:
        return self._facts.kept()

    @property
    def arrays(self) -> vm.RowArrays:
        return vm.RowArrays(self.facts, self._values.kept(), self._text_starts.kept(), self._texts.kept())

    def append(self, batch: Batch, facts: Ints2, partitions: Ints2) -> None:
        first = len(self)
        self._facts.append(facts)
        search.link(self.facts, partitions, first)
        own = [
            pa.array(batch.row_numbers) if cell.column is None else batch.rows.column(cell.column) for cell in self._own
        ]
        cells = pa.record_batch(own, schema=self._schemas[0])
        self._cells[0].append(cells)
        slots = np.arange(first, len(self))
        for back in range(1, self.reach + 1):
            slots = self.facts[slots, vm.BEFORE]
            if wanted := [cell for cell in self._earlier if cell.back == back]:
                earlier = self._cells[0].take(slots)
                for cell in wanted:
                    cells = cells.append_column(cell.label, earlier.column(Cell(cell.column).label))
        if self.reach:
            self._cells[1].append(pa.record_batch(cells.columns[len(own) :], schema=self._schemas[1]))
        self._add_values(*self._terms.evaluate(cells))

    def take(self, slots: Ints) -> dict[str, pa.Array]:
        """The cells of these rows, by label."""
        parts = [tail.take(slots) for tail in self._cells[: 2 if self.reach else 1]]
        return {name: part.column(name) for part in parts for name in part.schema.names}

    def keep(self, slots: Ints, new_slots: Ints, new_partitions: Ints) -> None:
        """Forget all other rows. The last two say what each old slot and partition is now called."""
        cells, (facts, values, text_starts, texts) = self.take(slots), self.arrays
        facts, values = facts[slots], values[slots]
        facts[:, [vm.BEFORE, vm.PARENT]] = new_slots[facts[:, [vm.BEFORE, vm.PARENT]]]
        facts[1:, vm.PARTITION] = new_partitions[facts[1:, vm.PARTITION]]
        buffers = [None, pa.py_buffer(text_starts), pa.py_buffer(texts)]
        heap = pa.Array.from_buffers(pa.large_binary(), len(text_starts) - 1, buffers)
        places = {
            column: pa.array(values[:, column], from_pandas=True).cast(pa.int64()) for column in self._terms.texts
        }
        self._clear()
        self._facts.append(facts)
        self._add_cells(pa.record_batch(cells))
        self._add_values(values, {column: heap.take(each) for column, each in places.items()})

    def _clear(self) -> None:
        self._cells = [RowTail(schema) for schema in self._schemas]
        self._facts = Tail(np.int64, vm.FACTS)
        self._clear_values()

    def _clear_values(self) -> None:
        self._values = Tail(np.float64, len(self._terms))
        self._text_starts, self._texts = Tail(np.int64), Tail(np.uint8)
        self._text_starts.append(np.zeros(1, np.int64))

    def _add_cells(self, cells: pa.RecordBatch) -> None:
        for tail, schema in zip(self._cells[: 2 if self.reach else 1], self._schemas, strict=False):
            tail.append(pa.record_batch(cells.select(schema.names).columns, schema=schema))

    def _add_values(self, values: Floats2, texts: dict[int, pa.Array]) -> None:
        for column, given in texts.items():
            text = given.cast(pa.large_binary())
            starts = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1, 8 * text.offset)
            places = np.arange(len(text)) + self._text_starts.stop - 1
            values[:, column] = np.where(np.asarray(text.is_null()), np.nan, places)
            self._text_starts.append(starts[1:] - starts[0] + self._texts.stop)
            self._texts.append(np.frombuffer(text.buffers()[2] or b"", np.uint8)[starts[0] : starts[-1]])
        self._values.append(values)
