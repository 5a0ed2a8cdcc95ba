"""Counting sets in a stream's past by progressive sampling, after section 5.1 of the disk-aware paper."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from typing import Annotated, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Codes2, Floats, Ints
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.history.disk_stream import DiskStream
from workbench.core.history.past import Past
from workbench.core.history.scratch import Scratch
from workbench.core.history.store import History
from workbench.core.rows.batch import Stream, numbered
from workbench.core.rows.columns import ITEMS
from workbench.models.patterns.answers import Work
from workbench.models.patterns.baskets import CodedBaskets, coded
from workbench.models.patterns.coded_past import CodedPast, CodedSamples
from workbench.models.patterns.counting import count_paths

T = TypeVar("T")

SURE = 4.0
"""An estimate is too close to call within this many standard errors of the least count."""
_FINEST = 0.02
"""A standard error of this share of the least count is as good as any reading is worth."""
_FIRST_HITS, _FIRST_ROWS = 16, 1024
"""The first sample has at least this many baskets with a set at the least count, and this many in all."""
_SIMILAR = 0.95
_REPRESENTED = 4
_KEPT_BYTES = 32_000_000
_MOST_CODED_BYTES = 32_000_000
_SCHEMA = pa.schema({"items": ITEMS})


@stateful("past baskets")
class PastBaskets:
    """The `total` baskets placed so far, on disk for the length of a run, less any that the quota has dropped."""

    history: Annotated[History, Field("history")]
    baskets_read: Annotated[int, Field("baskets_read")]
    _coded: Annotated[CodedPast | None, UNSAVED]
    _may_code: Annotated[bool, UNSAVED]

    def __init__(self, quota: int) -> None:
        self._scratch = Scratch()
        self.history = History(self._scratch.folder, Stream(_SCHEMA), quota, is_durable=False)
        self.baskets_read = 0
        self._streams: list[DiskStream] = []
        self._coded, self._may_code = None, True

    @property
    def nbytes(self) -> int:
        return self._coded.names.nbytes if self._coded else 0

    @property
    def disk_bytes(self) -> int:
        return self.history.nbytes + (self._coded.disk_bytes if self._coded else 0)

    @property
    def total(self) -> int:
        return self.history.rows + self.history.dropped

    def place(self, baskets: pa.ListArray) -> None:
        self.history.place(numbered(pa.record_batch([baskets], schema=_SCHEMA), self.total))
        self._code(baskets)

    def samples(self, names: pa.StringArray) -> Work[Callable[[float], Iterable[CodedBaskets]]]:
        """A function that reads on until it has given some share of the past, with only these items."""
        if self._may_code and self._coded is None and self.baskets_read > self.total:  # so a copy will repay its cost
            self._coded = CodedPast(self._scratch.folder)
            with closing(self.history.extract(Past())) as whole:
                for baskets in whole.read(1, lambda batch: batch.rows.column("items")):
                    if not self._code(baskets):
                        break
                    yield
        if self._coded is None:
            return partial(self.stream().read, where=lambda batch: coded(batch.rows.column("items"), names))
        sizes = [epoch.rows for epoch in self.history.epochs]
        sizes = [size for size in (*sizes, self.total - sum(sizes)) if size]
        return partial(self._read_coded, self._coded.samples(names, sizes))

    def stream(self) -> DiskStream:
        """All of the past, in a stream that stays open until `rest`."""
        self._streams.append(stream := self.history.extract(Past()))
        return stream

    def everything(self, where: Callable[[pa.ListArray], T]) -> Iterator[T]:
        return self.stream().read(1, lambda batch: where(batch.rows.column("items")))

    def require_whole(self) -> None:
        if dropped := self.history.dropped:
            raise BoxError(
                f"exact needs all the past, but the oldest {dropped:,} baskets did not fit in quota", "quota"
            )

    def rest(self) -> None:
        while self._streams:
            with closing(self._streams.pop()) as stream:
                self.baskets_read += stream.taken

    def close(self) -> None:
        self.rest()
        self.history.close()
        self._scratch.remove()

    def _code(self, baskets: pa.ListArray) -> bool:
        """Add to the copy, if there is one. It is given up for good once it is large, or the quota needs its room."""
        if self._coded is not None:
            self._coded.add(baskets)
            is_large = self._coded.disk_bytes + self.nbytes > _MOST_CODED_BYTES
            if is_large or self.history.dropped or self.disk_bytes > self.history.quota // 2:
                self._coded.remove()
                self._coded, self._may_code = None, False
        return self._coded is not None

    def _read_coded(self, samples: CodedSamples, share: float) -> list[CodedBaskets]:
        baskets = samples.read(share)
        self.baskets_read += baskets.size
        return [baskets]


class Sampler:
    """Judges sets of these `names` against a `least` count. Samples are kept, up to a limit, to serve each level."""

    def __init__(self, past: PastBaskets, names: pa.StringArray, least: int, *, is_exact: bool) -> None:
        self._past, self._names, self._least, self._is_exact = past, names, least, is_exact
        self._finest = max(1, int(_FINEST * least))
        self._read: Callable[[float], Iterable[CodedBaskets]] | None = None
        self._rounds: list[list[CodedBaskets]] = []
        self._bytes = 0

    def is_unsettled(self, counts: Ints, standard_errors: Ints) -> NDArray[np.bool_]:
        if self._is_exact:
            return standard_errors > 0
        return (standard_errors > self._finest) & (np.abs(counts - self._least) < SURE * standard_errors)

    def count(self, paths: Codes2, recent: Ints) -> Work[tuple[Ints, Ints]]:
        """Totals with the `recent` counts, which are not yet on disk, and their standard errors: 0 if exact."""
        counts, seen, standard_errors = recent.copy(), np.zeros_like(recent), np.zeros_like(recent)
        total, kept = self._past.total, self._past.history.rows
        if not total or not len(paths):
            return counts, standard_errors
        if self._is_exact:
            self._past.require_whole()
        if self._read is None or self._bytes > _KEPT_BYTES:
            self._read, self._rounds, self._bytes = (yield from self._past.samples(self._names)), [], 0
        wanted = kept if self._is_exact else max(_FIRST_ROWS, _FIRST_HITS * total / self._least)
        halvings = max(0, math.floor(math.log2(max(1, kept) / max(1, wanted))))
        active, taken, is_similar = np.arange(len(paths)), 0, False
        for turn in count():
            some = paths if len(active) == len(paths) else paths[active]
            for baskets in self._round(turn, 0.5 ** (halvings - turn)):
                seen[active] += count_paths(baskets, len(self._names), some)
                taken += len(baskets.offsets) - 1
                yield
            before, scale = counts[active], total / max(1, taken)
            counts[active] = now = recent[active] + np.rint(seen[active] * scale).astype(np.int64)
            # The 4 keeps a set that a small sample has missed by luck from looking surely rare.
            standard_errors[active] = np.ceil(scale * np.sqrt((seen[active] + 4) * (1 - taken / total)))
            if turn == halvings:
                standard_errors[active] = np.minimum(standard_errors[active], self._finest)
                break
            is_similar = is_similar or (turn > 0 and similarity(some, before, now, self._least) >= _SIMILAR)
            active = active[self.is_unsettled(now, standard_errors[active]) | ((now >= self._least) & (not is_similar))]
            if not len(active):
                break
        return counts, standard_errors

    def _round(self, turn: int, share: float) -> Iterator[CodedBaskets]:
        assert self._read is not None
        if turn < len(self._rounds):
            yield from self._rounds[turn]
            return
        self._rounds.append([])
        for baskets in self._read(share):
            self._bytes += baskets.offsets.nbytes + baskets.items.nbytes
            if self._bytes <= _KEPT_BYTES:
                self._rounds[turn].append(baskets)
            yield baskets


def similarity(paths: Codes2, one: Ints, other: Ints, least: int) -> float:
    """The paper's Sim of two samples, over the frequent sets with the few items that occur together most.

    Its scale is the reciprocal of a set's support. With the paper's 1, any two samples of rare sets would look alike.
    """
    higher = np.maximum(one, other)
    if not (is_frequent := higher >= least).any():
        return 1.0
    together = np.bincount(paths[is_frequent].ravel(), np.repeat(higher[is_frequent], paths.shape[1]))
    chosen = is_frequent & np.isin(paths, np.argsort(-together, kind="stable")[:_REPRESENTED]).any(axis=1)
    gaps: Floats = np.abs(one - other)[chosen] / higher[chosen]
    return float(1 - gaps.mean())
