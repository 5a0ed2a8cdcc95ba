"""Parsing the blocks of many pieces at once, so that their rows keep the order, the origin and the stamp of each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, after_restore, insist, record
from workbench.streams.reading.tables.layout import Job, Parsed
from workbench.streams.sources.pieces import Piece

_MOST_CELLS = 4_000_000


@record("delivery")
class Delivery(NamedTuple):
    """Some records, and for each row among them its origin and stamp. The release kept neither."""

    parsed: Annotated[Parsed, Field("parsed")]
    origins: Annotated[pa.Array | None, Field("origins", schema=lambda _: pa.string())] = None
    stamps: Annotated[Ints | None, Field("stamps", shape=(None,))] = None

    @after_restore
    def _check_lengths(self) -> None:
        insist([it is None or len(it) == len(self.parsed.rows) for it in (self.origins, self.stamps)], "stamps")


class Share(NamedTuple):
    """A block of so many `lines`, with the piece that completed it, or with a message for each line."""

    job: Job
    lines: int
    pieces: Sequence[Piece]


def in_lots(shares: Sequence[Share]) -> Iterator[Sequence[Share]]:
    """Consecutive shares that are few enough to parse at once."""
    first, cells = 0, 0
    for at, share in enumerate(shares):
        if (cells := cells + (own := share.lines * len(share.job.layout.schema))) > _MOST_CELLS and at > first:
            yield shares[first:at]
            first, cells = at, own
    if shares:
        yield shares[first:]


def delivery_of(shares: Sequence[Share], parse: Callable[[Job], Parsed]) -> Delivery:
    """The blocks of one channel are parsed as one, since a block costs as much as hundreds of rows."""
    runs: list[list[int]] = []
    open_runs: dict[int, list[int]] = {}
    for at, share in enumerate(shares):
        run = open_runs.get(channel := id(share.job.layout))
        if run is None or not _adjoin(shares[run[-1]], share):
            runs.append(run := [])
            open_runs[channel] = run
        run.append(at)
    pieces = [piece for share in shares for piece in share.pieces]
    stops = list(accumulate(len(share.pieces) for share in shares))
    parts = [part for run in runs for part in _parsed([(shares[at], stops[at]) for at in run], parse)]
    parsed, owners = parts[0] if len(parts) == 1 else _in_order(parts)
    owners = np.delete(owners, [it.place for it in parsed.rejections])
    origins = pa.array([it.topic or it.origin.partition("\0")[0] for it in pieces], pa.string()).take(owners)
    return Delivery(parsed, origins, np.array([it.stamp for it in pieces], np.int64)[owners])


def taken(parsed: Parsed, records: Ints) -> Parsed:
    """Some of the records, in this order."""
    is_row, places = np.ones(len(parsed), np.bool_), np.full(len(parsed), -1)
    is_row[[it.place for it in parsed.rejections]], places[records] = False, np.arange(len(records))
    rejections = [it._replace(place=int(places[it.place])) for it in parsed.rejections if places[it.place] >= 0]
    misfits = [it._replace(place=int(places[it.place])) for it in parsed.misfits if places[it.place] >= 0]
    rows = parsed.rows.take((np.cumsum(is_row) - 1)[records[is_row[records]]])
    return replace(parsed, rows=rows, rejections=sorted(rejections), misfits=sorted(misfits, key=lambda it: it.place))


def _adjoin(earlier: Share, later: Share) -> bool:
    one, other = earlier.job.block, later.job.block
    is_odd = one.fault or other.fault or one.is_last or other.is_last or other.line_numbers is not None
    return not is_odd and one.first_line + earlier.lines == other.first_line


def _parsed(run: list[tuple[Share, int]], parse: Callable[[Job], Parsed]) -> Iterator[tuple[Parsed, Ints]]:
    """Each share comes with the number after its last piece's, and each result with the piece of each record.

    Where a line is not a record, as with a header, halves are tried.
    """
    job = run[0][0].job
    parsed = parse(replace(job, block=replace(job.block, data=b"".join([it.job.block.data for it, _ in run]))))
    if len(parsed) == sum(it.lines for it, _ in run):
        owners = [at for it, stop in run for at in range(stop - len(it.pieces), stop)]
        yield parsed, np.repeat(owners, [it.lines // len(it.pieces) for it, _ in run for _ in it.pieces])
    elif len(run) == 1:
        yield parsed, np.full(len(parsed), run[0][1] - 1)
    else:
        yield from _parsed(run[: len(run) // 2], parse)
        yield from _parsed(run[len(run) // 2 :], parse)


def _in_order(parts: list[tuple[Parsed, Ints]]) -> tuple[Parsed, Ints]:
    whole, before = Parsed(pa.concat_batches([part.rows for part, _ in parts])), 0
    is_mixed = len({part.origin for part, _ in parts}) > 1
    for part, _ in parts:
        rejections = part.naming_its_origin().rejections if is_mixed else part.rejections
        whole.rejections.extend(it._replace(place=before + it.place) for it in rejections)
        whole.misfits.extend(it._replace(place=before + it.place, origin=part.origin) for it in part.misfits)
        whole.notes.update(part.notes)
        before += len(part)
    order = np.argsort(owners := np.concatenate([owners for _, owners in parts]), kind="stable")
    return taken(whole if is_mixed else replace(whole, origin=parts[0][0].origin), order), owners[order]
