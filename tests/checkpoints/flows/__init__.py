"""Flows that are stopped where their state decides later output. Each takes a number of rows, and a folder.

Between them, every declared field of a box named "it" must matter. `IDLE` has those that cannot be shown to in this
way, as "TAG: FIELD", each with the reason. WORKBENCH_FLOWS, a regular expression, picks flows by name.
"""

import os
import re

from tests.cases import CASES
from tests.checkpoints.flows import (
    change,
    clusters,
    combine,
    core,
    evaluation,
    feeds,
    files,
    histograms,
    history,
    keyed,
    learners,
    patterns,
    queries,
    series,
    streams,
    trees,
    whole,
)


def picked(names):
    return [name for name in names if re.search(os.environ.get("WORKBENCH_FLOWS", ""), name)]


_FAMILIES = (
    change,
    clusters,
    core,
    evaluation,
    histograms,
    history,
    feeds,
    files,
    keyed,
    learners,
    patterns,
    combine,
    queries,
    series,
    streams,
    trees,
    whole,
)
_ALL = {name: flow for name, flow in CASES.items() if not name.startswith("river")}
_ALL |= {name: flow for family in _FAMILIES for name, flow in family.FLOWS.items()}

FLOWS = {name: _ALL[name] for name in picked(_ALL)}
IDLE = {field: reason for family in _FAMILIES for field, reason in family.IDLE.items()}
