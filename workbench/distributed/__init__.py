"""Running a flow on Dask. Nothing here imports Dask before a cluster is asked for."""

from typing import Any

from workbench.core.box.box import Catalog
from workbench.core.flow.flow import Flow
from workbench.core.run.run import Run
from workbench.core.run.steerable import Steerable


def new_run(flow: Flow, catalog: Catalog, cluster: str | None, **options: Any) -> Steerable:
    """`cluster` is local:N, the address of a scheduler, or None for this process."""
    if cluster is None:
        return Run(flow, catalog, **options)
    from workbench.distributed.coordinator import ClusterRun

    return ClusterRun(flow, catalog, cluster, **options)
