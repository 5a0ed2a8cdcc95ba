"""Finding a flow's data again after it has moved."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from workbench.catalog import catalog_of
from workbench.core.base.errors import BoxError, Problem
from workbench.core.box.box import Site
from workbench.core.flow.flow import Flow
from workbench.streams.files.paths import Paths


class MissingFile(NamedTuple):
    box: str
    parameter: str
    path: Path


def missing_files(flow: Flow, problems: Sequence[Problem]) -> list[MissingFile]:
    faulty, missing = {(problem.box, problem.field) for problem in problems}, []
    for box, parameter, written in flow.paths(catalog_of(flow)):
        if parameter.role == "input file" and (box, parameter.name) in faulty and written != "-":
            with suppress(BoxError, OSError):
                path = Path(os.path.normpath(Site(box, flow.folder, catalog_of(flow)).path(written)))
                if not path.exists() and not Paths(path).found():
                    missing.append(MissingFile(box, parameter.name, path))
    return missing


def new_places(missing: Sequence[MissingFile], chosen: Path) -> dict[MissingFile, Path]:
    """New paths for missing files.

    The first gets the chosen file, or the folder or pattern that has it. The others get one if they moved with it.
    """
    old = missing[0].path
    if old.name == chosen.parent.name and old.name != chosen.name:
        chosen = chosen.parent
    elif Paths(pattern := chosen.with_name(old.name)).would_match(chosen.resolve()):
        chosen = pattern
    places = {missing[0]: chosen}
    for other in missing[1:]:
        with suppress(ValueError):  # on another drive
            if Paths(guess := Path(os.path.normpath(chosen / os.path.relpath(other.path, old)))).found():
                places[other] = guess
    return places
