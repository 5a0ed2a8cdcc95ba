"""What the two kinds of model type share: those made of boxes, and those made of SQL aggregates."""

from typing import ClassVar

from workbench.core.base.errors import BoxError
from workbench.core.box.box import Box, Site
from workbench.core.box.params import Params

FAMILY = "Model types"
WITHIN = " › "
"""Stands between the name of an instance and that of a box in it."""


class Placeholder(Box[Params]):
    """A box that never runs. It stands for a model type that has a `fault`, or that the compiler expands."""

    family, icon, params_model = FAMILY, "package-variant-closed", Params
    fault: ClassVar[str] = ""

    def __init__(self, params: Params, site: Site) -> None:
        raise BoxError("nothing is wired to it")


def faulty_type(name: str, fault: str) -> type[Placeholder]:
    return type(name, (Placeholder,), {"name": name, "fault": f"in the model type {name}, {fault}", "__doc__": fault})
