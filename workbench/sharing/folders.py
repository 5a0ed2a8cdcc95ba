"""Taking the names of the user's folders out of words that others may read."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from workbench.catalog import catalog_of
from workbench.core.base.errors import BoxError
from workbench.core.box.box import Site
from workbench.core.flow.flow import Flow


def without_folders(flow: Flow) -> Callable[[str], str]:
    """It leaves the names of files. A folder that is read as a whole is called "a folder"."""
    catalog, paths, read = catalog_of(flow), [flow.folder / "file"], set[str]()
    for box, parameter, written in flow.paths(catalog):
        with suppress(BoxError, OSError):
            paths.append(path := Site(box, flow.folder, catalog).path(written))
            read |= {str(path), str(path.resolve())} if parameter.role == "input file" and path.is_dir() else set()
    folders = {f"{each.parent}{os.sep}" for path in paths for each in (path, path.resolve()) if each.parent.name}
    folders |= {folder + os.sep for folder in read}
    spellings = "|".join(map(re.escape, sorted(folders | read, key=len, reverse=True)))
    return partial(re.compile(spellings or "(?!)").sub, lambda it: "a folder" if it[0] in read else "")
