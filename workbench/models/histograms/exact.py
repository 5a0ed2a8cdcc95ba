"""The exact histograms and quantiles of an input that has ended, for any number of keys at once, by one sort."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, Ints2, kernel
from workbench.core.box.box import Batches
from workbench.core.history.sorting import ExternalSort, key_of, values_at
from workbench.core.rows.batch import Batch
from workbench.models.histograms.equal_width import round_edges


class Reports(NamedTuple):
    """A line for each report. Only its first `lengths` counts are used, and one more of its edges."""

    edges: Floats2
    counts: Ints2
    lengths: Ints
    estimates: Floats2

    def take(self, lines: Ints) -> "Reports":
        return Reports._make(it[lines] for it in self)


def exact_reports(held: Iterable[Batch], keys: int, params: Any, shares: Floats) -> Generator[Batches, None, Reports]:
    """The batches have a slot and a value. It yields between pieces of the work, so that a box can `yield from` it."""
    totals, between, (low, high) = np.zeros(keys, np.int64), np.zeros(keys), params.between or (0, 0)
    least, greatest = np.full(keys, np.inf), np.full(keys, -np.inf)
    with ExternalSort(keys=2) as sort:
        for batch in held:
            sort.add(batch)
            slots, values = key_of(batch), key_of(batch, 1)
            np.add.at(totals, slots, 1)
            np.add.at(between, slots[(low <= values) & (values <= high)], 1)
            np.minimum.at(least, slots, values)
            np.maximum.at(greatest, slots, values)
            yield {}
        last, starts = np.maximum(totals - 1, 0)[:, None], (np.cumsum(totals) - totals)[:, None]
        places, pieces = last * shares, sort.merged()
        below = places.astype(np.int64)
        if is_round := params.method == "equal_width":
            edges, lengths = round_edges(least, greatest, params.buckets)
            counts, cuts = np.zeros((keys, params.buckets), np.int64), below[:, :0]
            pieces = _counted(pieces, edges, lengths, counts)
        else:
            lengths = np.minimum(params.buckets, totals)
            steps = np.minimum(np.arange(params.buckets + 1), lengths[:, None])
            counts = np.diff(cuts := steps * totals[:, None] // np.maximum(lengths, 1)[:, None])
        ranks = starts + np.minimum(np.hstack([below, below + 1, cuts]), last)
        found = (yield from values_at(pieces, ranks.ravel())).reshape(ranks.shape)
    lower, upper, at_cuts = np.hsplit(found, [len(shares), 2 * len(shares)])
    estimates = np.where(totals[:, None] > 0, lower + (places - below) * (upper - lower), np.nan)
    estimates = np.column_stack([estimates, between]) if params.between else estimates
    return Reports(edges if is_round else at_cuts, counts, lengths, estimates)


def _counted(pieces: Iterable[Batch], edges: Floats2, lengths: Ints, counts: Ints2) -> Iterator[Batch]:
    for piece in pieces:
        _count(key_of(piece).copy(), key_of(piece, 1).copy(), edges, lengths, counts)
        yield piece


@kernel
def _count(slots: Ints, values: Floats, edges: Floats2, lengths: Ints, counts: Ints2) -> None:
    for at, slot in enumerate(slots):
        counts[slot, np.searchsorted(edges[slot, 1 : lengths[slot]], values[at], side="right")] += 1
