"""A plug-in's settings as the parameters of a box."""

from typing import Any, Literal

import pydantic

from workbench.core.base.errors import BoxError
from workbench.core.box.params import (
    LastWindow,
    Params,
    last_window_param,
    param,
    slide_param,
    validate,
    weight_param,
    window_param,
)
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import choose_numbers, require
from workbench.core.rows.windows import Extent
from workbench.models.classify.params import PredictorParams
from workbench.plugins.declaration import SETTING_TYPES, Declaration, Setting

_TAKEN = ("on", "start_from", "sort_by_time", "weight")


def params_model(declared: Declaration) -> type[Params]:
    """Raises BoxError."""
    shared = _of_aggregates(declared) if declared.kind == "aggregate" else {}
    base = PredictorParams if declared.kind == "classifier" else Params
    for name in declared.settings:
        if name in (*_TAKEN, *shared, *base.model_fields) or hasattr(Params, name):
            raise declared.place.fault(f'{declared.name}: a setting cannot be called "{name}"')
    fields: dict[str, Any] = {name: _field(setting) for name, setting in declared.settings.items()} | shared
    defaults = {name: each.default for name, each in declared.settings.items() if not each.required} | declared.extents
    try:
        validate(pydantic.create_model("Defaults", __base__=Params, **{it: fields[it] for it in defaults}), defaults)
    except BoxError as error:
        raise declared.place.fault(f"{declared.name}: the default of {error}") from None
    return pydantic.create_model("PluginParams", __base__=base, **fields)


def check_columns(declared: Declaration, params: Params, stream: Stream) -> None:
    """Raises BoxError if a setting names a column that the stream lacks, or one of the wrong type."""
    for name, setting in declared.settings.items():
        if setting.column and (value := getattr(params, name)) not in (None, []):
            require(stream, names := [value] if isinstance(value, str) else value, name)
            try:
                if setting.column == "number":
                    choose_numbers(stream, names, ())
            except BoxError as error:
                raise BoxError(str(error), name) from None


def _field(setting: Setting) -> tuple[Any, Any]:
    annotation: Any = Literal[tuple(setting.choices)] if setting.choices else SETTING_TYPES[setting.type]
    return annotation | None if setting.nullable else annotation, param(
        ... if setting.required else setting.default,
        setting.help,
        unit=setting.unit,
        least=setting.least,
        above=setting.above,
        most=setting.most,
        null="not set" if setting.nullable else "",
        role="column" if setting.column else None,
        live=setting.live,
    )


def _of_aggregates(declared: Declaration) -> dict[str, tuple[Any, Any]]:
    extents: dict[str, Any] = declared.extents
    how_often = "How often to report. Without a window: at the end, or every 1,000 rows of a live or endless stream."
    return {
        "by": (list[str], param([], "The columns to group by.", role="column")),
        "window": (Extent | None, window_param(extents["window"], "What each report covers.")),
        "slide": (Extent | None, slide_param(extents["slide"], how_often, null="the window")),
        "last_window": (LastWindow, last_window_param()),
    } | ({} if declared.needs_every_row else {"weight": (float | None, weight_param())})
