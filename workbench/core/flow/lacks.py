"""What a flow needs that this machine lacks. It is found without building a box, so all of it can be told at once."""

import glob
from collections.abc import Collection, Iterator
from contextlib import suppress

from workbench.core.base.errors import BoxError, Problem
from workbench.core.base.extras import from_extra
from workbench.core.box.box import Catalog, Site
from workbench.core.box.roles import NeedsExtra
from workbench.core.flow.flow import Composite, Flow


def lacking_extras(flow: Flow, catalog: Catalog, boxes: Collection[str]) -> Iterator[tuple[str, Problem]]:
    for name in boxes:
        if (kind := catalog.get(flow.boxes[name].run)) and issubclass(kind, NeedsExtra):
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


def unknown_boxes(flow: Flow, catalog: Catalog) -> list[str]:
    """The kinds of box that a plug-in would have to bring."""
    inner = (it.boxes for it in flow.model_types.values() if isinstance(it, Composite))
    kinds = (spec.run for boxes in (flow.boxes, *inner) for spec in boxes.values())
    return list(dict.fromkeys(kind for kind in kinds if kind not in catalog))
