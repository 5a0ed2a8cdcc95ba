"""What join and lookup share: which columns of two streams must be equal."""

from collections.abc import Sequence

from workbench.core.base.errors import BoxError
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import is_blank, is_time, require, type_name
from workbench.core.rows.sampling import MARK


def key_columns(
    one: Stream,
    other: Stream,
    key: Sequence[str] | None,
    other_key: Sequence[str] | None,
    other_field: str,
    skip: set[str],
) -> tuple[list[str], list[str]]:
    """By default, the columns of the same name but for those to `skip`."""
    if key is None:
        skip = skip | {name for name in one.bookkeeping if name.startswith(MARK)}
        key = other_key or [name for name in one.schema.names if name in other.schema.names and name not in skip]
        if not key:
            raise BoxError(f"{one.name} and {other.name} have no column in common; set key and {other_field}", "key")
    require(one, key, "key")
    require(other, other_key or key, other_field if other_key else "key")
    if len(other_key or key) != len(key):
        raise BoxError(f"{other_field} must name as many columns as key", other_field)
    for ours, theirs in zip(map(one.schema.field, key), map(other.schema.field, other_key or key), strict=True):
        zones = {bool(getattr(column.type, "tz", None)) for column in (ours, theirs)}
        if (is_time(ours.type) != is_time(theirs.type) or len(zones) > 1) and not (is_blank(ours) or is_blank(theirs)):
            raise BoxError(
                f'"{ours.name}" is {type_name(ours.type)} in {one.name}, but "{theirs.name}" is '
                f"{type_name(theirs.type)} in {other.name}, so they would never be equal",
                "key",
            )
    return list(key), list(other_key or key)
