"""A secret that is typed into a form goes to the user's settings, and the flow gets its name."""

from PySide6.QtWidgets import QWidget

from workbench.catalog import catalog_of
from workbench.core.base import secret_store
from workbench.core.base.errors import BoxError, FlowError
from workbench.core.base.secret_store import Secret
from workbench.core.box.params import Parameter, validate
from workbench.core.box.secrets import REFERENCE, Destination, LoginParams
from workbench.core.flow.composites import expand
from workbench.core.flow.flow import Flow
from workbench.gui.widgets import dialogs


def kept_by_name(parent: QWidget, flow: Flow, box: str, parameter: Parameter, value: str) -> str | None:
    """What the flow is to have in place of a value, or None if it could not be stored."""
    is_password = parameter.role == "password"
    try:
        destination = _destination(flow, box, parameter.name) if is_password else Destination.of_url(value)
        in_clear = destination.is_exposed and _may_go_in_clear(parent, destination)
        secret = Secret(value, destination.servers if is_password else (), in_clear)
        return REFERENCE + secret_store.keep(secret, secret_store.as_name(f"{box} {parameter.name}"))
    except (BoxError, FlowError) as error:
        dialogs.tell(parent, f"the {parameter.name} was not kept: {error}.")
        return None


def _destination(flow: Flow, box: str, password: str) -> Destination:
    catalog = catalog_of(flow)
    expansion = expand(flow, catalog)
    inner, _ = (expansion.parameters.get((box, password)) or [(box, password)])[0]
    if spec := expansion.flow.boxes.get(inner):
        params = validate(catalog[spec.run].params_model, spec.using)
        if isinstance(params, LoginParams):
            return params.destination()
    raise BoxError("wire the box first, so that it can tell which server the password is for")


def _may_go_in_clear(parent: QWidget, destination: Destination) -> bool:
    words = (
        f"The connection to {', '.join(destination.servers)} is not encrypted, so others on the network could read "
        "this secret. If you cancel, it is kept, and is sent only once the connection is encrypted."
    )
    return dialogs.Question(parent, words, [], "Send it unencrypted", is_risky=True).is_agreed()
