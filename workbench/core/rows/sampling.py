"""What shedding does to batches: thinning them, and marking what comes of them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import followed_by

MARK = "sampled"

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def thinned(batch: Batch, share: float) -> Batch:
    """Keeps a row if the fraction of its position times the golden ratio is below `share`.

    So a sample is spread evenly but has no period, a smaller one is part of a larger one, and the tuples of a vertical
    row stay together.
    """
    if share >= 1 or (batch.weight is not None and share * batch.weight.min(initial=np.inf) >= 1):
        return batch
    kept = batch.keep(batch.position.astype(np.uint64) * _GOLDEN < np.uint64(share * 2**64))
    return replace(kept, weight=np.maximum(kept.weights(), 1 / share))


def marked_stream(stream: Stream) -> Stream:
    """The stream with a column for the share, which comes first, so that the last is still the default target."""
    mark = followed_by(list(stream.schema), [pa.field(MARK, pa.float64())], "_here").field(-1)
    return replace(stream, schema=stream.schema.insert(0, mark), bookkeeping=(mark.name, *stream.bookkeeping))


def marked(batch: Batch, mark: pa.Field, share: float) -> Batch:
    """Add the share of its box's input that each row is based on. `share` is for rows that do not say."""
    shares = np.full(len(batch), share) if batch.weight is None else 1 / batch.weight
    return replace(batch, rows=batch.rows.add_column(0, mark, pa.array(shares)))
