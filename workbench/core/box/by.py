"""The `by` of a model: its parameters, and the guess that a box makes if it watches a series."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import parse_size
from workbench.core.base.kernels import Ints
from workbench.core.box.box import Box
from workbench.core.box.params import Params, param
from workbench.core.rows.batch import Kind, Stream
from workbench.core.rows.columns import as_matrix, is_number, require, type_name
from workbench.core.rows.keys import Keys
from workbench.core.rows.slots import BYTES_A_KEY, Slots
from workbench.core.rows.timeline import time_column

_THINGS = "sensor|device|machine|host|meter|station|node|server|series|topic|symbol|ticker|asset|vehicle|turbine|metric"
_NAMES_A_SERIES = re.compile(rf"(?i)({_THINGS})[ _.-]?(id|name|no|number|code|key)?")
_NAMES_A_CODE = re.compile(r"(?i:.*[ _.-](id|no|number|code))|.*[a-z]I[Dd]")
_NAMES_A_SEASON = re.compile(r"(?i).*(day|week|month|hour|season|quarter|year|shift|dow).*")
_FEWEST_ROWS, _MOST_CANDIDATES = 12, 8


def by_param(*, guessed: bool = False) -> Any:
    help = "Keep a model for each value of these columns."
    if guessed:
        return param(None, f"{help} None is one model.", null="a column that tells series apart", role="column")
    return param([], help, role="column", rare=True)


def key_memory_param(default: str = "1GB") -> Any:
    return param(default, "Past this, the keys that have been quiet longest lose their models.", rare=True)


class ByParams(Params):
    """A box that guesses `by` declares it again."""

    by: list[str] | None = by_param()
    key_memory: str = key_memory_param()


def slots_for(box: Box[Any], bytes_a_key: int, watched: Sequence[str] = ()) -> Slots:
    """The slots for a box's `ByParams`. If it must guess, it goes by the columns that it has `watched`."""
    params, stream = box.params, box.site.inputs["rows"]
    if (by := params.by) is None and (by := guess_by(stream, box.site.first_rows("rows"), watched)):
        box.guesses["by"] = ", ".join(by)
    for name in set(by) & set(watched):
        raise BoxError(f'column "{name}" cannot both be modelled and tell the models apart', "by")
    return Slots(key_fields([stream], by), keys_within(params, bytes_a_key))


def apart_from_keys(stream: Stream, by: Sequence[str] | None) -> Stream:
    """For choosing the columns to model, which are neither keys nor, if `by` is to be guessed, numbered things."""
    numbers = [it for it in stream.schema if is_number(it.type) and it.name not in stream.bookkeeping]
    codes = [it.name for it in numbers if may_be_key(it)]
    keys = by if by is not None else [*stream.keys, *(codes if len(codes) < len(numbers) else ())]
    return replace(stream, bookkeeping=(*stream.bookkeeping, *keys))


def keys_within(params: Any, bytes_a_key: int) -> int:
    if (budget := parse_size(params.key_memory)) is None:
        raise BoxError(f'key_memory must be a size, such as 500MB, not "{params.key_memory}"', "key_memory")
    return budget // (bytes_a_key + BYTES_A_KEY)


def key_fields(streams: Sequence[Stream], by: Sequence[str]) -> list[pa.Field]:
    """The columns of `by`, which all these streams must have alike."""
    first = streams[0]
    for stream in streams:
        require(stream, by, "by")
        for name in by:
            one, other = (it.schema.field(name).type for it in (first, stream))
            if one != other:
                both = f"{type_name(one)} in {first.name} but {type_name(other)} in {stream.name}"
                raise BoxError(f'column "{name}" is {both}', "by")
            if pa.types.is_list(one):
                raise BoxError(f'column "{name}" has lists, which cannot be keys', "by")
    return [first.schema.field(name) for name in dict.fromkeys(by)]


def guess_by(stream: Stream, first: pa.Table | None, watched: Collection[str]) -> list[str]:
    """The columns that tell series apart. `first` has the first rows of the source, if they are known.

    Where rows share times, these are the fewest that tell such rows apart. Otherwise it is a column whose name says
    so, or one by which, in half the watched columns, a value is much nearer to its key's last than to the row before.
    """
    if stream.keys or stream.kind in (Kind.PREDICTIONS, Kind.SCORES):
        return [name for name in stream.keys if name not in watched]
    others = [it for it in stream.schema if it.name not in {*watched, *stream.bookkeeping}]
    candidates = [it.name for it in others if may_be_key(it)]
    candidates = sorted(candidates, key=lambda name: not _NAMES_A_SERIES.fullmatch(name))[:_MOST_CANDIDATES]
    named = [name for name in candidates if _NAMES_A_SERIES.fullmatch(name)]
    if first is None or len(first) < _FEWEST_ROWS:
        return named
    (rows,), time = first.combine_chunks().to_batches(), time_column(stream)
    seen = [name for name in candidates if name in rows.schema.names]
    if time and time in rows.schema.names and _distinct(rows, [time]) < 0.75 * len(rows):
        recurring = [name for name in seen if _distinct(rows, [time]) < 3 or _distinct(rows, [name]) < len(rows)]
        for names in itertools.chain(*(itertools.combinations(recurring, size) for size in (1, 2))):
            if _distinct(rows, [time, *names]) > 0.98 * len(rows) and _are_regular(rows, time, names):
                return list(names)
    amounts = [name for name in watched if name in rows.schema.names and is_number(rows.schema.field(name).type)]
    plain = [name for name in seen if not _NAMES_A_SEASON.fullmatch(name)]
    explaining = (name for name in plain if 2 * sum(_explains(rows, name, it) for it in amounts) >= len(amounts) > 0)
    return named or list(itertools.islice(explaining, 1))


def may_be_key(column: pa.Field) -> bool:
    if is_number(column.type):
        return bool(_NAMES_A_SERIES.fullmatch(column.name) or _NAMES_A_CODE.fullmatch(column.name))
    return column.type == pa.string()


def _codes(rows: pa.RecordBatch, names: Sequence[str]) -> Ints:
    return Keys(nulls_match=True).encode(rows, names)


def _distinct(rows: pa.RecordBatch, names: Sequence[str]) -> int:
    return int(_codes(rows, names).max()) + 1


def _are_regular(rows: pa.RecordBatch, time: str, names: Sequence[str]) -> bool:
    """Whether most keys come at most times, as sensors do, and unlike the products on receipts."""
    times = _distinct(rows, [time])
    return times * _distinct(rows, names) <= 2.5 * len(rows)


def _explains(rows: pa.RecordBatch, key: str, amount: str) -> bool:
    codes, values = _codes(rows, [key]), as_matrix(rows, [amount])[:, 0]
    order = np.argsort(codes, kind="stable")
    own = np.abs(np.diff(values[order]))[np.diff(codes[order]) == 0]
    if len(own) < len(rows) / 3 or (np.diff(codes) != 0).mean() < 0.4:
        return False
    return bool(np.nansum(own) / len(own) < 0.3 * np.nansum(np.abs(np.diff(values))) / (len(rows) - 1))
