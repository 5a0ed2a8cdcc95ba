"""How a report of itemsets is shown."""

import numpy as np
import pyarrow as pa

from workbench.core.box.views import Table, Tree, View

_TREE_NODES = 500


def itemset_views(title: str, report: pa.RecordBatch) -> list[View]:
    """All the sets, commonest first, and the commonest of them as a tree."""
    order = np.argsort(-report.column("count").to_numpy(), kind="stable")
    itemsets = report.select([name for name in report.schema.names if not name.startswith("window_")]).take(order)
    return [Table(title, itemsets, is_result=True), _tree(itemsets.slice(0, _TREE_NODES))]


def _tree(itemsets: pa.RecordBatch) -> Tree:
    """A set hangs from the longest set that it starts with, when items are taken commonest first."""
    sets = itemsets.column("items").to_pylist()
    rank = {item: place for place, item in enumerate(dict.fromkeys(item for items in sets for item in items))}
    paths = [tuple(sorted(items, key=rank.__getitem__)) for items in sets]
    place = {path: node for node, path in enumerate(paths)}
    parents, labels = [], []
    for path in paths:
        shared = next((length for length in range(len(path) - 1, 0, -1) if path[:length] in place), 0)
        parents.append(place[path[:shared]] if shared else -1)
        labels.append(("+ " if shared else "") + ", ".join(path[shared:]))
    rows = itemsets.set_column(0, "items", pa.array(labels, pa.string()))
    return Tree("Commonest, as a tree", rows, np.array(parents, np.int64))
