"""The profile of a source, made without a box or a run. It reads, so it is not for the GUI thread."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from workbench.catalog import CATALOG
from workbench.core.base.figures import count
from workbench.core.box.box import Batches, Site
from workbench.core.box.profiles import Profile
from workbench.core.box.source import Source
from workbench.core.flow.flow import Flow
from workbench.core.rows.batch import Stream
from workbench.gui.editing.findings import FlowFindings
from workbench.gui.editing.jobs import Jobs
from workbench.models.profile.remarks import Review
from workbench.models.profile.report import profile_of, size_in_words, stated_error
from workbench.models.profile.sketch import Sketch
from workbench.sharing.extracts import records_of
from workbench.sharing.progress import Progress
from workbench.streams.files.paths import Paths
from workbench.streams.sources.reader import PREVIEW_ROWS

MOST_ROWS, MOST_ENDLESS_ROWS, MOST_SECONDS = 20_000_000, 50_000, 30.0
_FIRST_SECONDS = 1.0
"""A source that takes longer than this is shown in part meanwhile."""


class Request(NamedTuple):
    flow: Flow
    box: str
    stream: Stream
    target: str | None


class SourceProfile(NamedTuple):
    """`words` say how much was read. `stamps` tell whether the source's files have changed since."""

    sketch: Sketch
    view: Profile
    words: str
    jobs: Jobs
    stamps: tuple[object, ...]


def can_profile(flow: Flow, findings: FlowFindings, box: str) -> bool:
    """Whether it is a sound source whose rows can be read without using them up or reaching a server."""
    spec = flow.boxes[box]
    if spec.run not in CATALOG or not issubclass(CATALOG[spec.run], Source) or not findings.outputs.get(box):
        return False
    stream = next(iter(findings.outputs[box].values()))
    if CATALOG[spec.run].family == "Feeds" or spec.run in CATALOG.added or findings.problem(box):
        return False
    if spec.run == "read_database" and not any(name == box for name, _, _ in flow.paths(CATALOG)):
        return False
    return not stream.live or (bool(spec.using.get("follow")) and spec.using.get("path") not in ("-", "/dev/stdin"))


def profiled(
    request: Request, known: SourceProfile | None, progress: Progress, show_early: Callable[[SourceProfile], object]
) -> SourceProfile | None:
    """None if there are no rows. What is `known` of the same source spares reading it again. Raises FlowError."""
    flow, box, stream, target = request
    if (stamps := _stamps(flow, box)) is None:
        return None
    if known is not None and known.stamps == stamps:
        if known.view.target == target:
            return known
        return known._replace(view=_view(known.sketch, _review(known.sketch, target), box))

    rejected = 0

    def reviewed(sketch: Sketch, first: pa.RecordBatch, words: str) -> SourceProfile:
        review = _review(sketch, None)
        view = _view(sketch, review if target is None else _review(sketch, target), box)
        if rejected:
            words += f" {count(rejected, 'other row')} could not be read: see Preview."
        return SourceProfile(sketch, view, words, Jobs(stream, sketch, review, first), stamps)

    def rows_of(records: Iterator[Batches]) -> Iterator[pa.RecordBatch]:
        nonlocal rejected
        port = CATALOG[flow.boxes[box].run].outputs[0].name
        for given in records:
            rejected += len(given.get("rejected", ()))
            if port in given and len(given[port]):
                yield given[port].rows

    most = MOST_ENDLESS_ROWS if stream.endless and not stream.live else MOST_ROWS
    with closing(records_of(box, flow.boxes[box], flow.folder, most, progress)) as records:
        parts = rows_of(records)
        if (first := next(parts, None)) is None:
            return None
        Sketch.load()
        sketch, began, is_shown = Sketch(first.schema), time.monotonic(), False
        start = first.take(np.arange(min(len(first), PREVIEW_ROWS)))
        for rows in chain([first], parts):
            sketch.add(rows)
            if (taken := time.monotonic() - began) > MOST_SECONDS or sketch.rows >= most:
                words = f"The first {size_in_words(sketch)}; a profile box reads them all. {stated_error(sketch)}"
                return reviewed(sketch, start, words.strip())
            if taken > _FIRST_SECONDS and not is_shown:
                show_early(reviewed(deepcopy(sketch), start, f"The first {size_in_words(sketch)}. Reading on…"))
                is_shown = True
    return reviewed(sketch, start, f"{size_in_words(sketch)}. {stated_error(sketch)}".strip())


def _review(sketch: Sketch, target: str | None) -> Review:
    return Review(sketch, target if target in sketch.schema.names else None)


def _view(sketch: Sketch, review: Review, box: str) -> Profile:
    return replace(profile_of(sketch, review, box), is_shared=False)


def _stamps(flow: Flow, box: str) -> tuple[object, ...] | None:
    """None for a pipe, whose rows would be gone."""
    paths = [Site(box, flow.folder, CATALOG).path(path) for name, _, path in flow.paths(CATALOG) if name == box]
    if any(path.is_fifo() for path in paths):
        return None
    files = [file for path in paths for file in Paths(path).found()]
    return tuple((file, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files)
