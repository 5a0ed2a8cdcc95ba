"""What every clustering box shares: its ports, its slides, labelling rows, and saying what became of clusters."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Floats, Floats2, Ints, kernel, load_kernels
from workbench.core.base.state import Field, after_restore, insist, sizes, stateful
from workbench.core.box.box import Batches, Box, Ending, Output, Port, Site, each_piece, in_steps, total_bytes
from workbench.core.box.keyed import NO_POSITIONS, GoesByKey
from workbench.core.box.reasons import Behind
from workbench.core.box.roles import AnswersOnce, KeepsOrder, ReadsColumns
from workbench.core.box.thinning import spread
from workbench.core.box.views import Scatter, Table, View
from workbench.core.history.held_rows import NONE_HELD, HeldRows
from workbench.core.history.sorting import in_pieces
from workbench.core.rows import draws
from workbench.core.rows.batch import Batch, Kind, Stream, are_consecutive, concatenate
from workbench.core.rows.columns import as_matrix, followed_by
from workbench.core.rows.windows import AT_END, Spans, Windows
from workbench.models.cluster import lineage
from workbench.models.cluster.descriptions import description_table, descriptions
from workbench.models.cluster.lineage import Event, Lineage
from workbench.models.cluster.methods import clustering, counting, features, kmeans, nearest, strays
from workbench.models.cluster.methods.clustering import Clustering, ClusteringMethod
from workbench.models.cluster.methods.window_kmeans import WindowKMeans
from workbench.models.cluster.params import ClustererParams, number_in
from workbench.models.cluster.points import Points
from workbench.models.cluster.whole import Preview, Sample, has_moving_groups

SHOWN = 2000
_SHOWN_OF_WHOLE = 5000
_EVENTS_SHOWN = 200
_STREAM_SETTINGS = ("slide", "window", "half_life", "horizon", "max_clusters")
_WARM_UP_PER_CLUSTER = 20
_LONGEST_FIRST_SLIDE = 1000
_LONGEST_TIMED_WAIT = 200
"""In rows, for the first clusters when slides are times."""

_EVENT = [pa.field("event", pa.string()), pa.field("cluster", pa.int64()), pa.field("other", pa.int64())]
_MANY_OUTLIERS = (
    "Over a fifth of the rows were far from every cluster when they came. If the rows are sorted by group, set fit to "
    '"whole", since each is labelled by the clusters so far.'
)
_MOVING = 'The groups move, so each row was labelled by the clusters of its time. For one model, set fit to "whole".'
_ONE = "No round groups stand apart. For groups of other shapes use dbscan, or set clusters to cut the rows anyway."
_NO_LABELS = np.empty(0, np.int64), np.empty(0)

P = TypeVar("P", bound=ClustererParams)
M = TypeVar("M", bound=ClusteringMethod)


@dataclass(frozen=True)
class Clustered:
    """Which columns of a clusterer's output it used, whether it scaled them, and which passed through as text."""

    columns: tuple[str, ...]
    scaled: bool
    texts: tuple[str, ...]
    omits_identifiers: bool


def warm_up_for(clusters: int | None, windows: Windows, stream: Stream) -> int:
    """The rows to wait for before labelling any."""
    if clusters is None:
        return _LONGEST_TIMED_WAIT if stream.live else _LONGEST_FIRST_SLIDE
    return max(_WARM_UP_PER_CLUSTER * clusters, min(windows.every or _LONGEST_TIMED_WAIT, _LONGEST_FIRST_SLIDE))


@stateful("clusterer", version=2, upgrade=lambda fields, _: fields | {"is_whole": False, "whole": NONE_HELD})
class Clusterer(ReadsColumns, GoesByKey, AnswersOnce, KeepsOrder, Box[P], Generic[P, M]):
    """A subclass builds a method, which is given points at the end of the warm-up and of each slide.

    Rows are held during the warm-up. From then on each is labelled at once, by the clusters as they stand. If it
    `is_whole`, all are held, and labelled at the end by one model.
    """

    family = "Cluster"
    inputs = (Port("rows", "A table with numbers.", (Kind.ROWS, Kind.CLUSTERS)),)
    outputs = (
        Port("rows", "row, cluster and the input's columns.", (Kind.CLUSTERS,)),
        Port("clusters", "cluster, weight and the centre, after every slide.", (Kind.ROWS,)),
        Port(
            "outliers",
            "row, cluster, distance in radii and the input's columns, for each outlier.",
            (Kind.ROWS,),
            rare=True,
        ),
        Port(
            "events",
            "event (birth, death, merge or split), cluster and other, after every slide.",
            (Kind.ROWS,),
            rare=True,
        ),
    )
    keeps_window: ClassVar[bool] = False
    """It clusters the rows of a window. So it reports from its first slide, though labels wait for the warm-up."""
    labels_late: ClassVar[bool] = False
    """A row is labelled by the clusters at the end of its slide."""
    reuses_numbers: ClassVar[bool] = True
    reach: ClassVar[float] = Clustering.reach
    shows_microclusters: ClassVar[bool] = False
    """The evidence for its clusters is a summary, and so worth drawing."""
    by_medians: ClassVar[bool] = False
    sampled_rows = 50_000
    """The most that a model of a whole input is made from."""

    windows: Annotated[Windows, Field("windows")]
    points: Annotated[Points, Field("points")]
    _method: Annotated[M | None, Field("method")]
    lineage: Annotated[Lineage, Field("lineage")]
    updated: Annotated[int, Field("updated")]
    """How many records the method has been told of."""
    labelled: Annotated[int, Field("labelled")]
    """How many records have been given a cluster."""
    _held: Annotated[list[Batch], Field("held", schema=lambda self: self.site.inputs["rows"].schema)]
    _outliers: Annotated[int, Field("outliers")]
    _unreported: Annotated[list[Event], Field("unreported")]
    _latest_events: Annotated[deque[tuple[int, Event]], Field("latest_events")]
    is_whole: Annotated[bool, Field("is_whole")]
    """A live edit may end it, and never begins it, so the parameters do not tell it."""
    _whole: Annotated[HeldRows, Field("whole")]

    def __init__(
        self,
        params: P,
        site: Site,
        windows: Windows,
        *,
        scaled: bool,
        warm_up: int | None = None,
        takes_weights: bool = False,
    ) -> None:
        """Without a `warm_up`, it waits for as many rows as suit its number of clusters."""
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self.windows, self.scaled = windows, scaled
        self._warm_up = warm_up_for(self.clusters, windows, stream) if warm_up is None else warm_up
        self.points = Points(stream, params, takes_weights=takes_weights)
        self.columns_read, self.passing_outputs = {"rows": self.points.columns_read}, ("rows", "outliers")
        self.notes |= self.points.notes
        self.lineage = Lineage(reuses=self.reuses_numbers)
        self._describe_outputs(stream)
        self.is_whole, self._whole = self._fits_whole(stream), HeldRows(stream)
        if self.finds_number:
            self.guesses["clusters"] = "found from the rows"
        self._method = None
        self._preview: Preview | None = None
        self.updated = self.labelled = self._released = self._outliers = 0
        self._held, self._unreported, self._latest_events = [], [], deque(maxlen=_EVENTS_SHOWN)
        self._labels: list[tuple[Ints, Floats]] = []
        """For the first held rows that are complete: their clusters' numbers, and their distances in radii.

        Every step ends by releasing the rows that it has labelled, so a checkpoint finds none.
        """

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"columns": len(self.points.columns)}

    @after_restore
    def _check(self) -> None:
        seen, updated, labelled, held = self.windows.seen, self.updated, self.labelled, self._held
        insist(updated <= seen, "updated")
        insist(sum(map(len, held)) == seen - labelled and are_consecutive(held), "held")
        insist([batch.fits(self.site.inputs["rows"]) for batch in held], "held")
        insist(self.points.covers(min(self._oldest_needed(), labelled), updated, seen), "points")
        insist(not (self.is_whole and self.windows.timeline), "is_whole")
        insist(self.lineage.current is None or type(self.lineage.current) is self.method.finds, "lineage")
        if self.standing()[0] is None and not self.keeps_window and labelled < updated:
            insist(not len(self.points.between(labelled, updated)), "updated")
        self._released = labelled

    @property
    def method(self) -> M:
        """Once the box is open."""
        assert self._method is not None
        return self._method

    @property
    def clusters(self) -> int | None:
        """The number that the analyst gave."""
        return number_in(getattr(self.params, "clusters", "auto"))

    @property
    def finds_number(self) -> bool:
        return hasattr(self.params, "clusters") and self.clusters is None

    @property
    def prefers_whole(self) -> bool:
        """If the analyst has said nothing either way."""
        return True

    def new_method(self) -> M:
        raise NotImplementedError

    def fit_whole(self, points: Floats2) -> Clustering:
        """One model of a whole input's points, which changes no state. With them all at hand, no summary is needed."""
        seed = getattr(self.params, "seed", 0)
        method = WindowKMeans(self.clusters, seed, scaled=self.scaled, by_medians=self.by_medians)
        return method.learn(self.points.usual(points))

    def update(self, first: int, stop: int) -> None:
        """Give the method these records, which are a slide or else a window, and `adopt` the clusters that it finds."""
        has_noise = not self.method.finds.fewest_clusters
        points = self.points.between(first, stop) if has_noise else self.points.without_strays(first, stop)[0]
        if not len(points) and self.lineage.current is None and not has_noise:
            points = self.points.between(self.labelled, stop)  # rows before the window are waiting for clusters
        if len(points) or has_noise:
            self.adopt(self.method.learn(points))

    def work_per_row(self) -> int:
        """As `in_steps` counts it."""
        raise NotImplementedError

    def arrive(self, batch: Batch) -> None:
        """For a box that needs more of its rows than their points."""

    @property
    def is_ready(self) -> bool:
        """It can label rows."""
        return self.lineage.current is not None and self.updated >= self._warm_up

    def label(self, points: Floats2) -> tuple[Ints, Floats]:
        """Called once for each complete row, in order. Returns cluster numbers, and distances in radii."""
        assert self.lineage.current is not None
        owners, distances = self.lineage.current.assign(points)
        return _numbered(owners, self.lineage.numbers), distances

    def covered(self, span: Spans) -> Spans:
        """The rows that a report is about."""
        return span

    def standing(self) -> tuple[Clustering | None, Ints]:
        """The clusters to show, and their numbers."""
        return self.lineage.current, self.lineage.numbers

    def details(self, found: Clustering) -> list[str]:
        """What the summary says of the method and of the clusters that it has found."""
        return []

    def adopt(self, found: Clustering, numbers: Ints | None = None) -> None:
        self._unreported += self.lineage.follow(found) if numbers is None else self.lineage.replace(found, numbers)

    def window_rows(self) -> int:
        """About how many the next windows will have."""
        return self.windows.rows or max(self.windows.seen - self.windows.oldest, SHOWN)

    def open(self) -> None:
        self._method = self.new_method()
        shared = [clustering, draws, features, kmeans, lineage, nearest, strays]
        if getattr(self.params, "clusters", "auto") == "auto":
            shared.append(counting)
        load_kernels(__name__, type(self._method).__module__, *(module.__name__ for module in shared))

    def process(self, arrived: Batches) -> Output:
        if self.is_whole:
            self._whole.add(arrived["rows"])
            if self._preview:
                self._preview.add(arrived["rows"])
            return {}
        if self._whole.rows:
            self._whole.add(arrived["rows"])
            return self._stream_held()
        return in_steps(self._take, arrived, self.work_per_row())

    def releases(self, arrived: Batches) -> Ints:
        batch, windows = arrived["rows"], self.windows
        if self.is_whole:
            return NO_POSITIONS
        records = windows.seen + self._whole.rows + np.arange(1, len(batch) + 1)
        is_complete = np.isnan(as_matrix(batch.rows, self.points.columns)).sum(axis=1) == 0
        stops = (records == self._warm_up) | (records % (windows.every or AT_END) == 0)
        if not self.is_ready or self.labels_late:  # rows with gaps go on at once, unless a complete one waits
            stops[1:] |= is_complete[1:] & ~is_complete[:-1]
        return np.append(batch.position[stops], windows.turning_points(batch))

    def finish(self) -> Iterator[Batches]:
        if self.is_whole and self._whole.rows:
            yield from self._label_whole()
        yield from self._stream_held()
        yield self._end_stream()

    def close(self, ending: Ending) -> None:
        self._whole.clear()

    def _fits_whole(self, stream: Stream) -> bool:
        given = [name for name in _STREAM_SETTINGS if name in self.params.model_fields_set]
        if self.params.fit is None:
            is_whole = self.prefers_whole and not given and not stream.is_open_ended
            self.guesses["fit"] = "whole" if is_whole else "stream"
            return is_whole
        if self.params.fit == "whole" and stream.is_open_ended:
            raise BoxError(f'{stream.name} does not end, so fit cannot be "whole"', "fit")
        if self.params.fit == "whole" and given:
            raise BoxError(f'{given[0]} is for following a stream; unset it, or set fit to "stream"', given[0])
        return bool(self.params.fit == "whole")

    def _stream_held(self) -> Iterator[Batches]:
        """Follow the rows that were held for a model of the whole, which is no longer wanted."""
        for batch in in_pieces(self._whole.drain()):
            yield from each_piece(in_steps(self._take, {"rows": batch}, self.work_per_row()))

    def _label_whole(self) -> Iterator[Batches]:
        """It leaves the rows held if no one model fits them."""
        points, windows, start = self.points, self.windows, self._whole.first_position
        points.judge(sample := Sample(self._whole, points.columns, self.sampled_rows).points)
        yield {}
        found = self.fit_whole(points.screened(sample)) if len(sample) else None
        if found is None or ("fit" in self.guesses and has_moving_groups(found)):
            self.notes |= {"fit": _MOVING} if found else {}
            self.is_whole = False
            return
        self.adopt(found)
        if self.finds_number and len(found.centres) == 1:
            self.notes["clusters"] = _ONE
        numbers, sizes = self.lineage.numbers, np.zeros(len(found.centres))
        for batch in in_pieces(self._whole.drain()):
            points.add(batch, self.updated)
            windows.add(batch, is_heard=False)
            self._held.append(batch)
            self.label_to(windows.seen)
            for labels, _ in self._labels:
                sizes += np.bincount(labels[labels >= 0], minlength=len(sizes))[numbers]
            self.updated, self.notes = windows.seen, self.notes | points.notes
            yield self._output({})
            points.forget(self._oldest_needed())
        self.lineage.current = replace(found, weights=sizes)
        reports: dict[str, list[Batch]] = defaultdict(list)
        self._report(replace(windows.flush(), first=np.array([0]), start=np.array([start])), 0, reports)
        yield self._output(reports)

    def _end_stream(self) -> Batches:
        reports: dict[str, list[Batch]] = defaultdict(list)
        last = self.windows.flush()
        self.points.finish()
        self.notes |= self.points.notes
        self._update(int(last.first[0]) if len(last) else self.windows.oldest, self.windows.seen)
        if len(last):
            self._report(last, 0, reports)
        self.label_to(self.windows.seen)
        return self._output(reports)

    def held_from(self, output: str) -> int | None:
        if self._whole.rows:
            return self._whole.first_position
        if output in ("clusters", "events"):
            return self.windows.held_from
        return int(self._held[0].position[0]) if self._held else None

    def state_bytes(self) -> int:
        optional = [part for part in (self.lineage.current, self._method) if part is not None]
        return total_bytes(self.points, self.windows, self._whole, *self._held, *optional)

    def views(self) -> list[View]:
        found, numbers = self.standing()
        title, points, used = "Recent points", self.points.latest(SHOWN), self.points.used
        if self.is_whole and found is not None:
            title, points = "Points", found.evidence.means
            points = points[spread(points.take(used, axis=1), np.ones(len(points)), _SHOWN_OF_WHOLE)]
        elif self.is_whole and self._whole.rows:
            preview = self._preview = self._preview or Preview(self._whole, self.points, SHOWN)
            preview.refresh(self.fit_whole)
            found, numbers = preview.lineage.current, preview.lineage.numbers
            title, points, used = "Points", preview.points, preview.used
        if found is None:
            return []
        owners, distances = found.assign(points)
        shown = slice(None if self.shows_microclusters and not self.is_whole else 0)
        columns, groups = tuple(self.points.columns[at] for at in used), _numbered(owners, numbers)
        described = descriptions(columns, points := points.take(used, axis=1), groups)
        behind = Behind(Kind.CLUSTERS)
        scatter = Scatter(
            title,
            columns,
            points,
            groups,
            found.centres[found.weights > 0].take(used, axis=1),
            numbers[found.weights > 0],
            distances > self.reach,
            found.evidence.means[shown].take(used, axis=1),
            found.evidence.weights[shown],
            np.sqrt(found.scales[used]),
            described,
            behind,
        )
        if self.is_whole and self.lineage.current is None:
            return [scatter]
        names = self.streams["clusters"].schema.names[: -len(self.windows.columns)]
        rows, events = zip(*reversed(self._latest_events), strict=True) if self._latest_events else ((), ())
        schema = pa.schema([pa.field("row", pa.int64()), *_EVENT])
        centres = pa.record_batch(_centre_columns(found, numbers, used), names=names)
        return [
            scatter,
            Table("Descriptions", description_table(described, numbers, found.weights), is_result=True, behind=behind),
            Table("Centres", centres, is_result=True, behind=behind),
            Table("Latest events", pa.record_batch([list(rows), *_event_columns(events)], schema=schema)),
        ]

    def summary(self) -> str:
        found, _ = self.standing()
        if self.is_whole and found is None:
            return f"clusters the whole input at its end, and has read {count(self._whole.rows, 'row')}"
        clusters = count(int(np.count_nonzero(found.weights)), "cluster") if found else "no clusters yet"
        columns = [self.points.columns[at] for at in self.points.used]
        about = f"{clusters} over {count(self.windows.seen, 'row')} of {listing(columns)}"
        if found and self.finds_number:
            about = f"found {about}"
        if found is None:
            return about
        return "; ".join(
            [
                about,
                count(self._outliers, "outlier"),
                *self.details(found),
                *(["from the whole input"] if self.is_whole else []),
            ]
        )

    def label_to(self, stop: int) -> None:
        if stop > self.labelled:
            if len(points := self.points.between(self.labelled, stop)):
                self._labels.append(self.label(points))
            self.labelled = stop

    def _describe_outputs(self, stream: Stream) -> None:
        windows, own = self.windows, [pa.field("row", pa.int64()), pa.field("cluster", pa.int64())]
        for port, ours in (("rows", own), ("outliers", [*own, pa.field("distance", pa.float64())])):
            schema = followed_by(ours, list(stream.schema))
            renamed = dict(zip(stream.schema.names, schema.names[len(ours) :], strict=True))
            texts = tuple(renamed[column.name] for column in stream.schema if column.type == pa.string())
            about = Clustered(
                tuple(renamed[name] for name in self.points.columns), self.scaled, texts, self.points.judges
            )
            self.streams[port] = Stream(
                schema,
                Kind.CLUSTERS if port == "rows" else Kind.ROWS,
                about if port == "rows" else None,
                (*schema.names[: len(ours)], *map(renamed.__getitem__, stream.bookkeeping)),
                of=self.site.name,
                time=renamed.get(stream.time or ""),
            )
        ours = [pa.field("cluster", pa.int64()), pa.field("weight", pa.float64()), *windows.columns]
        centre = list(followed_by(ours, [pa.field(name, pa.float64()) for name in self.points.columns]))[len(ours) :]
        self.streams["clusters"] = Stream(pa.schema([*ours[:2], *centre, *windows.columns]), time=windows.time)
        self.streams["events"] = Stream(pa.schema([*_EVENT, *windows.columns]), time=windows.time)

    def _take(self, arrived: Batches) -> Batches:
        batch, windows = arrived["rows"], self.windows
        if not len(batch):
            return {}
        seen = windows.seen
        self.points.add(batch, self.updated)
        self.arrive(batch)
        self._held.append(batch)
        due = windows.add(batch)
        self.notes |= windows.notes | self.points.notes
        reports_at = {stop: index for index, stop in enumerate(due.stop.tolist())}
        stops = set(reports_at)
        if not self.keeps_window and seen < self._warm_up <= windows.seen:
            stops.add(self._warm_up)
        reports: dict[str, list[Batch]] = defaultdict(list)
        for stop in sorted(stops):
            if self.is_ready and not self.labels_late:
                self.label_to(stop)
            if self.keeps_window or stop >= self._warm_up:
                self._update(int(due.first[reports_at[stop]]) if self.keeps_window else 0, stop)
            if self.is_ready:
                self.label_to(stop)
            if stop in reports_at:
                self._report(due, reports_at[stop], reports)
        if (self.is_ready and not self.labels_late) or self.points.are_incomplete_from(self.labelled):
            self.label_to(windows.seen)
        output = self._output(reports)
        if self.keeps_window:
            windows.check_size()
        self.points.forget(min(self._oldest_needed(), self.labelled, self.updated - SHOWN))
        return output

    def _oldest_needed(self) -> int:
        """The first record that the method may yet be given."""
        return self.windows.oldest if self.keeps_window else self.updated

    def _update(self, first: int, stop: int) -> None:
        if stop > self.updated:
            if not self.points.is_judged:
                self.points.judge(self.points.between(self.labelled, stop))
                self.notes |= self.points.notes
            self.update(first if self.keeps_window else self.updated, stop)
            self.updated = stop

    def _report(self, due: Spans, index: int, reports: dict[str, list[Batch]]) -> None:
        found, wired = self.lineage.current, self.site.wired
        if found is None:
            return
        events, self._unreported = self._unreported, []
        if events:
            self._latest_events.extend((int(due.end[index]), event) for event in events[-_EVENTS_SHOWN:])
        if "clusters" in wired:
            span = self.covered(due[index])
            scale = 1.0 if span.scale is None else span.scale[0]
            columns = _centre_columns(found, self.lineage.numbers, self.points.used, scale)
            reports["clusters"].append(span.report(self.streams["clusters"].schema, columns, len(found.centres)))
        if "events" in wired:
            span = self.covered(due[index])
            reports["events"].append(span.report(self.streams["events"].schema, _event_columns(events), len(events)))

    def _output(self, reports: dict[str, list[Batch]]) -> Batches:
        """The reports, and the held rows that have been labelled."""
        output = {port: concatenate(parts) for port, parts in reports.items()}
        if not (rows := self.labelled - self._released):
            return output
        held = concatenate(self._held)
        batch, self._held = held.part(0, rows), [held.part(rows)] if rows < len(held) else []
        is_complete = self.points.are_complete(self._released, self.labelled)
        numbers, distances = map(np.concatenate, zip(*self._labels or [_NO_LABELS], strict=True))
        self._labels, self._released = [], self.labelled
        origins, clusters = np.flatnonzero(is_complete), pa.array(numbers)
        if len(origins) < rows:
            clusters = clusters.take(pa.array(np.cumsum(is_complete) - 1, mask=~is_complete))
        columns = [batch.row_numbers, clusters, *batch.rows.columns]
        output["rows"] = batch.derived(pa.record_batch(columns, schema=self.streams["rows"].schema))
        is_far = distances > self.reach
        self._outliers += len(far := origins[is_far])
        self.notes.pop("outliers", None)
        if self.reuses_numbers and not self.is_whole and self._outliers > max(20, self._released / 5):
            self.notes["outliers"] = _MANY_OUTLIERS
        if len(far) and "outliers" in self.site.wired:
            distance = pa.array(distances[is_far], mask=np.isinf(distances[is_far]))
            columns = [batch.row_numbers[far], numbers[is_far], distance, *batch.rows.take(far).columns]
            output["outliers"] = batch.derived(pa.record_batch(columns, schema=self.streams["outliers"].schema), far)
        return output


@kernel
def _numbered(owners: Ints, numbers: Ints) -> Ints:
    """Replace each owner by its number."""
    for row in range(len(owners)):
        if owners[row] >= 0:
            owners[row] = numbers[owners[row]]
    return owners


def _centre_columns(found: Clustering, numbers: Ints, used: list[int], scale: float = 1.0) -> list[pa.Array]:
    order = np.argsort(numbers)
    centres = [
        pa.array(it) if at in used else pa.nulls(len(it), pa.float64()) for at, it in enumerate(found.centres[order].T)
    ]
    return [pa.array(numbers[order]), pa.array(scale * found.weights[order]), *centres]


def _event_columns(events: Sequence[Event]) -> list[pa.Array]:
    return [pa.array([event[at] for event in events], column.type) for at, column in enumerate(_EVENT)]
