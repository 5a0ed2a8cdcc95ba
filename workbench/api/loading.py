"""Where the API gets a flow, and the catalog to run it with."""

import functools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench import documents, examples
from workbench.catalog import catalog_of
from workbench.core.base.errors import BoxError, FlowError
from workbench.core.box.box import Catalog
from workbench.core.flow import flow_file, trust
from workbench.core.flow.flow import Flow
from workbench.plugins import discovery
from workbench.plugins.bases import Plugin
from workbench.plugins.boxes import box_type
from workbench.plugins.declaration import BASES, declare, is_box
from workbench.plugins.hosted import PluginBox


def load(flow: str | Path | Mapping[str, Any], own: Catalog) -> Flow:
    if isinstance(flow, Mapping):
        return flow_file.from_json(dict(flow), Path.cwd())
    _install_plugins()
    return documents.load(examples.locate(flow), own)


def stranger_in(source: object, flow: Flow) -> trust.Stranger | None:
    """`flow` is as it was loaded from `source`."""
    is_foreign = isinstance(source, str | Path) and flow.from_archive and not trust.is_own(flow)
    return trust.Stranger(Path(str(source)).absolute()) if is_foreign else None


def catalog_for(flow: Flow, own: Catalog) -> Catalog:
    """The catalog of a flow. The caller's `own` boxes replace installed plug-ins that have their names."""
    _install_plugins()
    return catalog_of(flow, own)


def adapted(box: type[Plugin]) -> type[PluginBox]:
    """The box type for a class of the caller's, which runs in this process."""
    if not is_box(box):
        raise FlowError(f"{box!r} is not a subclass of {BASES}")
    try:
        declared = declare(box)
        if discovery.is_built_in(declared.name):
            raise declared.place.fault(f'"{declared.name}" is already the name of a built-in box; give this another')
        return box_type(declared, box)
    except BoxError as error:
        raise FlowError(str(error)) from None


@functools.cache
def _install_plugins() -> None:
    discovery.install(found := discovery.discover())
    for problem in found.problems:
        warnings.warn(f"a plug-in was left out: {problem}", RuntimeWarning, stacklevel=1)
