"""Which modules of kernels a box may need, and which to compile first."""

import functools
import re
import sys
from collections.abc import Iterable
from itertools import chain
from types import ModuleType

from workbench import examples
from workbench.catalog import CATALOG
from workbench.core.base.kernels import has_kernels
from workbench.core.flow.flow import BoxSpec, Flow
from workbench.core.flow.flow_file import load_flow

_OWN = "workbench."
_COMMONEST = ("read_file", "naive_bayes", "evaluate", "bagging", "swim", "itemsets", "rules", "stream_kmeans")
_SELDOM = re.compile(
    r"slotted|hoeffding|c45|spikes|late_labels|budget|methods\.counting|cluster\.scores|evaluation\.regression"
    r"|rows\.(slots|hashes)|reading|patterns\.whole"
)
"""Modules that many boxes import, and load only for some parameters or inputs."""


def kinds_in(flow: Flow) -> list[str]:
    """The kinds of box that a flow runs, also within its model types, and those that a parameter names as a member."""
    specs, names = list(flow.boxes.values()), list[object]()
    for definition in flow.model_types.values():
        specs += [BoxSpec("sql")] if isinstance(definition, str) else definition.boxes.values()
    for spec in (spec for spec in specs if spec.run in CATALOG):
        defaults = {name: field.default for name, field in CATALOG[spec.run].params_model.model_fields.items()}
        names += [spec.run, *{**defaults, **spec.using}.values()]
    return list(dict.fromkeys(name for name in names if isinstance(name, str) and name in CATALOG))


def modules_of(boxes: Iterable[str]) -> list[str]:
    """The modules of kernels that these kinds of box import.

    Each box's nearest module comes first, since that tends to take longest. Then boxes with few modules go before
    those with many, such as evaluate, which use only some of them in any one flow. Those that are seldom loaded
    come last.
    """
    each = sorted((_imported_by(CATALOG[name].__module__) for name in boxes if name in CATALOG), key=len)
    return sorted(dict.fromkeys(chain(*(it[:1] for it in each), *each)), key=lambda it: bool(_SELDOM.search(it)))


def every_module() -> list[str]:
    """Every built-in module of kernels: those that the first example loads, and then those of the commonest boxes."""
    first = modules_of(kinds_in(load_flow(examples.locate(examples.FIRST))))
    loaded = [module for module in first if not _SELDOM.search(module)]
    return list(dict.fromkeys(loaded + modules_of(_COMMONEST) + modules_of(CATALOG)))


@functools.cache
def _imported_by(start: str) -> tuple[str, ...]:
    """The built-in modules of kernels that a module leads to, with the nearest first."""
    reached = [start] if start.startswith(_OWN) else []
    for module in reached:  # the list grows as it is read
        values = list(vars(sys.modules[module]).values())
        homes = (it.__name__ if isinstance(it, ModuleType) else getattr(it, "__module__", None) for it in values)
        reached += [home for home in dict.fromkeys(map(str, homes)) if home.startswith(_OWN) and home not in reached]
    return tuple(filter(has_kernels, reached))
