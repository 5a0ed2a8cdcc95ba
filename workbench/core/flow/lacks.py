"""What a flow needs that this machine lacks. It is found without building a box, so all of it can be told at once."""

import glob
from collections.abc import Collection, Iterator
from contextlib import suppress

from workbench.core.base.addresses import with_variables
from workbench.core.base.errors import BoxError, Problem
from workbench.core.base.extras import from_extra
from workbench.core.box.box import Catalog, Site
from workbench.core.box.params import describe
from workbench.core.box.roles import NeedsExtra
from workbench.core.box.secrets import name_in, stored
from workbench.core.flow.flow import Composite, Flow


def lacking_extras(flow: Flow, catalog: Catalog, boxes: Collection[str]) -> Iterator[tuple[str, Problem]]:
    for name in boxes:
        kind = catalog.get((spec := flow.boxes[name]).run)
        if kind and issubclass(kind, NeedsExtra) and kind.needs_extra(spec.using):
            try:
                from_extra(*kind.extra)
            except BoxError as error:
                yield kind.extra[1], Problem.of(name, error)


def lacking_files(flow: Flow, catalog: Catalog, boxes: Collection[str]) -> Iterator[Problem]:
    """A box that has a pattern, or follows its file, must say for itself whether it can do without."""
    for name, parameter, written in flow.paths(catalog):
        is_plain = written != "-" and not glob.has_magic(written) and not flow.boxes[name].using.get("follow")
        if name in boxes and parameter.role == "input file" and is_plain:
            with suppress(BoxError, OSError):
                if not (path := Site(name, flow.folder, catalog).path(written)).exists():
                    yield Problem(name, f"no file {path}", parameter.name)


def lacking_settings(flow: Flow, catalog: Catalog, boxes: Collection[str]) -> Iterator[Problem]:
    """Secrets and environment variables."""
    for name in (name for name in boxes if flow.boxes[name].run in catalog):
        spec = flow.boxes[name]
        for key, parameter in describe(catalog[spec.run].params_model).items():
            written = spec.using.get(key)
            try:
                if parameter.may_be_secret and (secret := name_in(written)):
                    stored(secret, key, " --for HOST:PORT" if parameter.role == "password" else "")
                elif isinstance(written, str) and (parameter.is_file or parameter.role == "address"):
                    with_variables(written, key)
            except BoxError as error:
                yield Problem.of(name, error)


def unknown_boxes(flow: Flow, catalog: Catalog) -> list[str]:
    """The kinds of box that a plug-in would have to bring."""
    inner = (it.boxes for it in flow.model_types.values() if isinstance(it, Composite))
    kinds = (spec.run for boxes in (flow.boxes, *inner) for spec in boxes.values())
    return list(dict.fromkeys(kind for kind in kinds if kind not in catalog))
