"""From a plug-in's declaration to a type of box that a catalog can hold."""

from workbench.core.box.roles import NeedsEveryRow, Sheddable
from workbench.plugins.aggregating import Aggregating
from workbench.plugins.bases import Plugin
from workbench.plugins.classifying import Classifying
from workbench.plugins.declaration import Declaration
from workbench.plugins.forms import params_model
from workbench.plugins.hosted import PluginBox
from workbench.plugins.origins import PluginOrigin
from workbench.plugins.transforming import Transforming

_BOXES: dict[str, tuple[type[PluginBox], float]] = {
    "transform": (Transforming, 0.0),
    "aggregate": (Aggregating, 1.0),
    "classifier": (Classifying, Classifying.sensitivity),
}
"""The box for each kind, and its sensitivity to shedding."""


def box_type(declared: Declaration, code: type[Plugin] | PluginOrigin) -> type[PluginBox]:
    """Raises BoxError."""
    base, sensitivity = _BOXES[declared.kind]
    attributes = {
        "__doc__": declared.doc,
        "name": declared.name,
        "declared": declared,
        "code": code,
        "params_model": params_model(declared),
    }
    shedding: dict[str, object]
    if declared.needs_every_row:
        shedding = {"whole_ports": (base.inputs[0].name,), "sampled_port": None, "sensitivity": 0.0}
        return type(declared.name, (NeedsEveryRow, base), attributes | shedding)
    shedding = {"sampled_port": base.inputs[0].name, "sensitivity": sensitivity}
    return type(declared.name, (base,) if issubclass(base, Sheddable) else (Sheddable, base), attributes | shedding)
