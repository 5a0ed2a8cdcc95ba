"""Loading and running a flow from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench import examples
from workbench.catalog import CATALOG
from workbench.core import flow_file
from workbench.core.errors import FlowError, RunError
from workbench.core.flow import MAX_K
from workbench.core.run import Run, report
from workbench.core.snapshot import State


def run(flow: str | Path | Mapping[str, Any], *, k: int | None = None) -> dict[str, Any]:
    """Run a flow to its end, and return what `workbench run --report` would write.

    `flow` is a flow file, the name of an example, or a flow as a dictionary, whose paths start from the current
    folder. Raises FlowError if the flow is wrong, and RunError if the run fails.
    """
    loaded = (
        flow_file.from_json(dict(flow), Path.cwd())
        if isinstance(flow, Mapping)
        else flow_file.load_flow(examples.locate(flow))
    )
    if k is not None and not (isinstance(k, int) and 0 <= k <= MAX_K):
        raise FlowError(f"k must be a whole number from 0 to {MAX_K:,}")
    last = Run(loaded.with_k(k), CATALOG).execute()
    if last.state is State.REFUSED:
        raise FlowError(*last.problems)
    if last.state is State.FAILED:
        raise RunError(last.problems[0])
    return report(last)
