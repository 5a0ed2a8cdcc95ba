"""One box's state, from format 1 to format 2."""

from typing import Any

from workbench.core.checkpoints.format1 import (  # noqa: F401  (each adds its rules)
    change,
    clusters,
    combine,
    evaluation,
    histograms,
    history,
    learners,
    patterns,
    plugins,
    queries,
    rows,
    sources,
    streams,
    trees,
    writers,
)
from workbench.core.checkpoints.format1.reading import read
from workbench.core.checkpoints.format1.rules import BOXES, USERS_BOXES, Sections, section, tree_of
from workbench.core.checkpoints.packing import Fetch, pack


def migrated(run: str, state: bytes, fetch: Fetch) -> bytes:
    """`run` is the type of the box. Damage may raise anything."""
    old = read(state, fetch)
    rule = BOXES.get(run) or next((it for name, it in USERS_BOXES.items() if name in vars(old)), None)
    common = section("box", notes=vars(old).get("told") or {}, rejected=vars(old).get("rejected", 0))
    own = rule(old) if rule else Sections()
    return pack({"box": tree_of(common + own), "node": tree_of(_node(getattr(old, ".")))})[0]


def _node(old: dict[str, Any]) -> Sections:
    (shifts, reached), (rows_in, rows_out, seconds, shed, batches_out) = old["numbering"], old["totals"]
    return section(
        "node",
        taken_to=old["merge"]["frontiers"],
        held=old["merge"]["held"],
        given_to=old["frontiers"],
        has_ended=old["has_ended"],
        shifts=shifts,
        reached=reached,
        rows_in=rows_in,
        rows_out=rows_out,
        seconds=seconds,
        shed=shed,
        batches_out=batches_out,
    )
