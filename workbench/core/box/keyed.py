"""A box that goes by keys, and the box that runs in its place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Ints
from workbench.core.box.box import Batches, Box, Site
from workbench.core.box.by import key_fields
from workbench.core.box.params import Params
from workbench.core.box.roles import (
    AnswersOnce,
    NoticesRemoval,
    ReadsColumns,
    ReadsUpstream,
    Sheddable,
    Shuffles,
    as_role,
)
from workbench.core.rows.batch import Kind, Stream
from workbench.core.rows.columns import followed_by

NO_POSITIONS: Ints = np.empty(0, np.int64)

_NAME_COLUMNS = ("ignore", "carry")
_TYPES: dict[object, type[Box[Any]]] = {}


class GoesByKey:
    """A role. If the box has keys, a `Keyed` runs in its place: by default a `PerKey`, with one such box for each."""

    bytes_a_key = 1_000_000
    """What one is reckoned to take. Its real size depends on batches, and so may not decide what is evicted."""

    @classmethod
    def keys_for(cls, params: Any, site: Site) -> Sequence[str]:
        return params.by or ()

    @classmethod
    def keyed_base(cls, params: Any, site: Site) -> "type[Keyed] | None":
        return None

    def can_move(self) -> bool:
        """Whether, now that it is open, its state may be sent to another worker."""
        return True

    def releases(self, arrived: Batches) -> Ints:
        """The positions of all the rows that might make it give something of an earlier position. More do no harm."""
        return NO_POSITIONS

    def concern(self) -> float:
        """Keys are listed by this, the highest first, and then by their rows."""
        return 0.0


def standing_for(base: type[Box[Any]], kind: Any) -> type[Box[Any]]:
    shown = ("__doc__", "name", "family", "icon", "params_model", "inputs", "outputs", "sampled_port", "sensitivity")
    attributes = {it: getattr(kind, it) for it in shown if hasattr(kind, it)} | {"kind": kind}
    return _TYPES.setdefault((base, kind), type(kind.__name__, (base,), attributes))


class Keyed(ReadsColumns, Sheddable, Shuffles, AnswersOnce, NoticesRemoval, Box[Any]):
    """It has the order and the outputs that a `kind` of box has for rows without the key columns, and adds those."""

    kind: ClassVar[Any]

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        names = self.kind.keys_for(params, site)
        if "by" in type(params).model_fields and not getattr(params, "by", None):
            self.guesses["by"] = ", ".join(names)
        dealt = self.dealt_inputs()
        for stream in (it for it in dealt.values() if it.kind is Kind.VERTICAL):
            raise BoxError(f"by needs columns, but {stream.name} is vertical", "by")
        for name in set(names) & {*(getattr(params, "columns", None) or ()), getattr(params, "target", None)}:
            raise BoxError(f'column "{name}" cannot both be modelled and tell the models apart', "by")
        self.key_fields = key_fields(list(dealt.values()), names)
        own_site = self.own_site({port: _without(it, names) for port, it in dealt.items()})
        lists = {it: given for it in _NAME_COLUMNS if isinstance(given := getattr(self.own_params(), it, None), list)}
        lists = {it: [name for name in given if name not in names] for it, given in lists.items()}
        own_params = self.own_params().model_copy(update=lists)
        self.pattern = box = self.kind(own_params, own_site)
        """The box that one key would have. It is never opened."""
        if as_role(box, ReadsUpstream).extra_inputs:
            raise BoxError("it cannot score itemsets by key; filter one key's baskets before the miner", "by")
        self.streams = {port: with_keys(stream, self.key_fields) for port, stream in box.streams.items()}
        self.order, self.choices, self.notes = box.order, box.choices, dict(box.notes)
        self.guesses |= box.guesses
        self.shuffled_port, self.is_whole = as_role(box, Shuffles).shuffled_port, as_role(box, AnswersOnce).is_whole
        if (own := own_site.inputs).keys() == site.inputs.keys():
            role = as_role(box, ReadsColumns)
            self.columns_read = {port: [*names, *its] for port, its in role.columns_read.items()}
            self.columns_passed = {(it, port): own[port].schema.names for it in role.passing_outputs for port in own}
            self.columns_passed |= role.columns_passed

    def dealt_inputs(self) -> dict[str, Stream]:
        """The inputs whose rows go to the boxes of their keys."""
        return dict(self.site.inputs)

    def own_site(self, dealt: dict[str, Stream]) -> Site:
        return replace(self.site, inputs=dealt)

    def own_params(self) -> Any:
        return self.params

    def deal(self, arrived: Batches) -> Iterator[Batches]:
        """Give the rows to the models of their keys."""
        raise NotImplementedError

    def process(self, arrived: Batches) -> Iterator[Batches]:
        return self.deal(arrived)

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self.pattern = fresh.pattern

    def in_turn(self, arrived: Batches) -> Batches:
        """The ports that have rows, in the order that settles ties."""
        ports = dict.fromkeys((*self.pattern.order.ports, *self.pattern.site.inputs))
        return {port: arrived[port] for port in ports if len(arrived.get(port, ()))}

    def count_of_keys(self, keys: int) -> str:
        return f"{count(keys, 'key')} of {', '.join(it.name for it in self.key_fields)}"


def with_keys(stream: Stream, keys: Sequence[pa.Field]) -> Stream:
    """The keys come first, or after `row`. One curve of many keys' scores would mean nothing, so none is charted."""
    own, at = list(stream.schema), int(stream.schema.names[:1] == ["row"])
    added = list(followed_by(own, keys))[len(own) :]
    schema, names = pa.schema([*own[:at], *added, *own[at:]]), tuple(it.name for it in added)
    return replace(stream, schema=schema, keys=names, bookkeeping=(*stream.bookkeeping, *names), charted=())


def beside_keys(rows: pa.RecordBatch, keys: pa.RecordBatch, stream: Stream) -> pa.RecordBatch:
    at = stream.schema.get_field_index(stream.keys[0])
    return pa.record_batch([*rows.columns[:at], *keys.columns, *rows.columns[at:]], schema=stream.schema)


def _without(stream: Stream, names: Sequence[str]) -> Stream:
    return replace(
        stream,
        schema=pa.schema([it for it in stream.schema if it.name not in names], stream.schema.metadata),
        bookkeeping=tuple(it for it in stream.bookkeeping if it not in names),
        time=None if stream.time in names else stream.time,
        keys=(),
    )
