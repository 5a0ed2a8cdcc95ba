"""From a plug-in's declaration to a type of box that a catalog can hold."""

from workbench.core.box.roles import NeedsEveryRow, Sheddable
from workbench.plugins.adapter import Adapter
from workbench.plugins.aggregating import Aggregating
from workbench.plugins.bases import Plugin
from workbench.plugins.declaration import Declaration
from workbench.plugins.forms import params_model
from workbench.plugins.origins import Origin
from workbench.plugins.transforming import Transforming


def box_type(declared: Declaration, code: type[Plugin] | Origin) -> type[Adapter]:
    """Raises BoxError."""
    shedding = {"sampled_port": "rows", "sensitivity": float(declared.is_aggregate)}
    attributes = {
        "__doc__": declared.doc,
        "name": declared.name,
        "declared": declared,
        "code": code,
        "params_model": params_model(declared),
        **({"whole_ports": ("rows",)} if declared.needs_every_row else shedding),
    }
    role = NeedsEveryRow if declared.needs_every_row else Sheddable
    return type(declared.name, (role, Aggregating if declared.is_aggregate else Transforming), attributes)
