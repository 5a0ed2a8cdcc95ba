"""What a checkpoint keeps of a node, beside the state of its box."""

from typing import Annotated, NamedTuple

from workbench.core.base.state import Bulk, Field, record
from workbench.core.rows.batch import Batch


@record("sorted port")
class SortedPort(NamedTuple):
    """An input that must be in order of time: the rows that wait to be sorted, and the latest time that has not."""

    held: Annotated[list[Bulk], Field("held")]
    passed: Annotated[int, Field("passed", least=None)]
    has_ended: Annotated[bool, Field("has_ended")]


@record("node", version=2, upgrade=lambda fields, _: fields | {"sorting": {"keys": [], "values": []}})
class Progress(NamedTuple):
    taken_to: Annotated[dict[str, int], Field("taken_to")]
    """The frontier of each input."""
    held: Annotated[dict[str, list[Batch]], Field("held", schema=lambda _: None)]
    """The rows of each input that wait in its merge. The node checks their columns."""
    given_to: Annotated[dict[str, int], Field("given_to")]
    """The frontier of each output."""
    has_ended: Annotated[bool, Field("has_ended")]
    shifts: Annotated[dict[str, int], Field("shifts")]
    reached: Annotated[dict[str, int], Field("reached")]
    rows_in: Annotated[int, Field("rows_in")]
    rows_out: Annotated[int, Field("rows_out")]
    seconds: Annotated[float, Field("seconds", least=0)]
    shed: Annotated[int, Field("shed")]
    batches_out: Annotated[dict[str, int], Field("batches_out")]
    sorting: Annotated[dict[str, SortedPort], Field("sorting")]
