"""Columns that no reader needs are left out of a queue. A box is given missing values in their place."""

import functools
from collections.abc import Iterable, Set
from dataclasses import replace

import pyarrow as pa

from workbench.core.flow.compiler import Plan
from workbench.core.flow.needs import needs_if_watched, needs_of
from workbench.core.rows.batch import Batch, Stream

Unread = dict[str, frozenset[str]]
"""The columns of each of a box's inputs that it can do without."""


def unread_by_box(plan: Plan, names: Iterable[str], *, is_watched: bool) -> dict[str, Unread]:
    """If the run `is_watched`, it may be looked into, edited or resumed, so every box must give whole rows."""
    needs = functools.cache(lambda: needs_of(plan, {}).inputs)
    return {
        name: {
            port: frozenset(stream.schema.names)
            - (needs_if_watched(plan, name, port) if is_watched else needs()[name, port])
            for port, stream in plan.boxes[name].site.inputs.items()
        }
        for name in names
    }


def without(batch: Batch, unread: Set[str]) -> Batch:
    if not unread:
        return batch
    kept = [at for at, name in enumerate(batch.rows.schema.names) if name not in unread]
    return replace(batch, rows=batch.rows.select(kept))


def filled_in(batch: Batch, stream: Stream | None) -> Batch:
    """The batch with every column of its stream."""
    if stream is None or batch.rows.num_columns >= len(stream.schema):
        return batch
    kept = dict(zip(batch.rows.schema.names, batch.rows.columns, strict=True))
    types = dict(zip(stream.schema.names, stream.schema.types, strict=True))
    missing = {kind: pa.nulls(len(batch), kind) for kind in set(types.values())}
    columns = [kept[name] if name in kept else missing[kind] for name, kind in types.items()]
    return replace(batch, rows=pa.RecordBatch.from_arrays(columns, schema=stream.schema))
