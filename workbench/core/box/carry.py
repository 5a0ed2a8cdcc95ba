"""The `carry` of a box that predicts: columns of its input that it puts beside each prediction."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from workbench.core.box.params import Params, describe, param
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import followed_by, require

ALL = "all"

_HELP = f'Input columns to put beside each prediction, or "{ALL}".'


def carry_param() -> Any:
    return param([], _HELP, role="column")


def carries(model: type[Params]) -> bool:
    """A plug-in may have a setting of its own by that name."""
    declared = describe(model).get("carry")
    return declared is not None and declared.help == _HELP


class Carried:
    """The columns `names` of a stream. Those that the output has already, in whatever form, are `shown`."""

    def __init__(self, carry: Sequence[str], stream: Stream, shown: Collection[str | None] = ()) -> None:
        require(stream, (name for name in carry if name != ALL), "carry")
        wanted = stream.schema.names if ALL in carry else dict.fromkeys(carry)
        self.names, self._stream = [name for name in wanted if name not in shown], stream

    def after(self, own: Stream) -> Stream:
        """The output with these columns at its end. One whose name is taken gets `_in` after it."""
        schema = followed_by(list(own.schema), [self._stream.schema.field(name) for name in self.names])
        pairs = zip(schema.names[len(own.schema) :], self.names, strict=True)
        added = [new for new, old in pairs if old in self._stream.bookkeeping]
        return replace(own, schema=schema, bookkeeping=(*own.bookkeeping, *added))

    def names_in(self, output: Stream) -> dict[str, str]:
        """What the output that `after` gave calls each."""
        return dict(zip(reversed(self.names), reversed(output.schema.names), strict=False))

    def columns(self, rows: pa.RecordBatch) -> list[pa.Array]:
        return [rows.column(name) for name in self.names]
