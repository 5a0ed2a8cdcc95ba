"""The rules for clusterers and the anomaly detector."""

from typing import Any

import numpy as np

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

_IN = "models.cluster."
_CLUSTERING = "centres weights scales radii evidence"
_MEASURED_ROWS, _SAMPLED_POINTS = 1024, 256

copied(CLASSES, _IN + "clustering:Clustering", "clustering", _CLUSTERING)
copied(CLASSES, _IN + "features:Features", "cluster features", "weights means squares")
copied(CLASSES, _IN + "kmeans:Search", "centre search", "_searches _centres")
copied(CLASSES, _IN + "lineage:Event", "cluster event", "event cluster other")
copied(CLASSES, _IN + "lineage:Lineage", "cluster lineage", "current numbers _unused")
copied(CLASSES, _IN + "snapshots:Moment", "snapshot moment", "records time position")
copied(CLASSES, "models.anomaly.precedents:Precedents", "precedents", "history placed rows_read")


def _points(old: Old, weights: Old | None) -> Sections:
    given = weights._values if weights and weights.columns else None
    return section("cluster points", old, "_values _incomplete _gaps _identifiers", weights=given)


def _clusterer(old: Old, method: Sections, weights: Old | None = None) -> Sections:
    attributes = "windows lineage updated labelled _held _outliers _unreported _latest_events"
    return section("clusterer", old, attributes, points=_points(old.points, weights), method=method)


def _lines(features: Old, lines: Any) -> Sections:
    return section("cluster features", **{it: getattr(features, it)[lines] for it in ("weights", "means", "squares")})


@rule(BOXES, "stream_kmeans")
def _stream_kmeans(old: Old) -> Sections:
    return _clusterer(old, section("stream kmeans", old, "_summary _search"))


@rule(BOXES, "window_kmeans")
def _window_kmeans(old: Old) -> Sections:
    return _clusterer(old, section("window kmeans", old, "_search"))


@rule(BOXES, "birch")
def _birch(old: Old) -> Sections:
    nodes = old.tree.nodes
    root, used, _ = nodes.tally
    sizes = nodes.sizes[:used]
    lines = np.flatnonzero(np.arange(nodes.stride) < sizes[:, None])
    entries = _lines(nodes.entries, lines)
    packed = section("cf tree nodes", sizes=sizes, root=root, below=nodes.below[lines], entries=entries)
    tree = section("cf tree", old.tree, "rebuilds", radius=float(old.tree.radius), nodes=packed)
    return _clusterer(old, section("birch", old, "_search", tree=tree))


@rule(BOXES, "dbscan")
def _dbscan(old: Old) -> Sections:
    return _clusterer(old, section("dbscan"))


@rule(CLASSES, _IN + "dbscan:Dense")
def _dense(old: Old) -> Sections:
    """The core points were kept only as places in a tree. Points at one place are all cores, or none is."""
    cores = {place.tobytes() for place in old.cores.points}
    is_core = np.array([it.tobytes() in cores for it in (old.evidence.means - old.origin) * np.sqrt(old.scales)], bool)
    own = section("dense clustering", old, "radius origin", core_clusters=np.where(is_core, old.members, -1))
    return section("clustering", old, _CLUSTERING) + own


@rule(BOXES, "leader")
def _leader(old: Old) -> Sections:
    size = old._leaders.tally[0]
    used = {name: getattr(old._leaders, name)[:size] for name in ("points", "weights", "numbers", "latest")}
    return _clusterer(old, section("leader", old, "_scales _radius", leaders=section("leaders", **used)))


@rule(BOXES, "k_median")
def _k_median(old: Old) -> Sections:
    return _clusterer(old, section("k median", old, "_kept _total _search"), old._weights)


@rule(BOXES, "k_median_leaf")
def _k_median_leaf(old: Old) -> Sections:
    no_lines = np.empty((0, len(old._points.columns)))
    nothing = section("cluster features", weights=np.empty(0), means=no_lines, squares=no_lines)
    method = section("k median", old, "_search", kept=nothing, total=nothing)
    points = _points(old._points, old._weights)
    return section("k median leaf", old, "_windows _positions _reduced _medians", points=points, method=method)


@rule(BOXES, "clustream")
def _clustream(old: Old) -> Sections:
    micro, snapshots = old._micro, old.snapshots
    gaps = np.zeros_like(micro._slots.gaps) if old._origin is None else micro._slots.gaps  # not yet initialised
    contents = [snapshots._bulk[place] for place in range(len(snapshots.moments))]
    method = section(
        "clustream",
        old,
        "_search _origin _now",
        microclusters=section("microclusters", micro, "features _scales", gaps=gaps),
        snapshots=section("snapshots", snapshots, "_taken moments _heirs _places", contents=contents),
    )
    return _clusterer(old, method) + section("clustream box", old, "_warm_up _marks")


def _neighbour_sample(old: Old | None, width: int, numbers: int) -> Sections:
    """One slot, whose arrays have room for the largest sample."""
    categories = (1, width - numbers, _MEASURED_ROWS + 1)
    fields: dict[str, Any] = {
        "rows": np.zeros(1, np.int64),
        "centres": np.zeros((1, numbers)),
        "deviations": np.zeros((1, numbers)),
        "tails": np.zeros((1, numbers, 2, 2)),
        "keys": np.full(categories, np.inf),
        "costs": np.zeros(categories),
        "points": np.zeros((1, width, _SAMPLED_POINTS), np.float32),
        "usual": np.zeros(1),
        "spread": np.zeros(1),
    }
    if old is not None:
        given = vars(old.scales) | {"points": old._points, "usual": old._usual, "spread": old._spread}
        for name, array in fields.items():
            array[(0, *map(slice, np.shape(given[name])))] = given[name]
    return section("neighbour sample", **fields)


@rule(BOXES, "anomaly")
def _anomaly(old: Old) -> Sections:
    method = _neighbour_sample(old._model, len(old._names), len(old._numbers))
    attributes = "_scored _anomalies _blamed _cleared _highest"
    findings = section("anomaly findings", old._findings, attributes, scores=old._findings._trace)
    return section("anomaly", old, "_windows _rows _past _cleared", method=method, findings=findings)
