"""A decision tree as the analyst reads it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.box.views import Tree
from workbench.core.rows.columns import as_share

_MOST_NODES = 500


class Branch(NamedTuple):
    node: int
    test: str

    @classmethod
    def above(cls, node: int, column: str, cut: float, is_above: bool) -> "Branch":
        digits = 0 if abs(cut) >= 1e5 else 6
        return cls(node, f"{column} {'>' if is_above else '≤'} {cut:.{digits}{'g' if digits else 'f'}}")

    @classmethod
    def equal(cls, node: int, column: str, category: str | None) -> "Branch":
        return cls(node, f"{column} = {'(evicted)' if category is None else category}")


def tree_view(
    title: str,
    root: int,
    branches: Callable[[int], list[Branch]],
    classes: Callable[[int], NDArray[np.float64] | None],
    names: Sequence[str],
) -> Tree:
    """Its top levels. `classes` gives the weight of each class at a leaf, and None at any other node."""
    shown, parents, cut_short = [Branch(root, "all rows")], [-1], set()
    for place, (node, _) in enumerate(shown):
        if classes(node) is not None:
            continue
        if len(shown) >= _MOST_NODES:
            cut_short.add(place)
            continue
        shown += (below := branches(node))
        parents += [place] * len(below)
    ends = [it if it is not None and it.sum() else None for it in (classes(node) for node, _ in shown)]
    columns = {
        "if": pa.array([test + " …" * (at in cut_short) for at, (_, test) in enumerate(shown)], pa.string()),
        "class": pa.array([None if it is None else names[int(it.argmax())] for it in ends], pa.string()),
        "share": pa.array([None if it is None else it.max() / it.sum() for it in ends], pa.float64()),
        "rows": pa.array([None if it is None else round(it.sum(), 1) for it in ends], pa.float64()),
    }
    fields = [as_share(it) if it.name == "share" else it for it in pa.record_batch(columns).schema]
    return Tree(title, pa.record_batch(columns, schema=pa.schema(fields)), np.array(parents, np.int64))
