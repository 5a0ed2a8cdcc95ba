"""Flows in files, as JSON or as MMDL text."""

import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from workbench.catalog import catalog_of
from workbench.core.base.errors import FlowError
from workbench.core.base.files import save
from workbench.core.base.zips import ZipReader
from workbench.core.box.box import Catalog
from workbench.core.flow import flow_file
from workbench.core.flow.flow import Flow
from workbench.core.sql.tokens import ClauseError
from workbench.lang.cursor import located
from workbench.lang.reading import SUFFIX, read_text
from workbench.lang.writing import write_text

ARCHIVED_NAME, ARCHIVE_MARK = "flow.json", b"stream-mining-workbench archive"
_MOST_ARCHIVES = 1000


def is_text(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX


def looks_like_flow(path: Path) -> bool:
    """As against data."""
    return is_text(path) or flow_file.looks_like_flow(path)


class Loaded(NamedTuple):
    flow: Flow
    text: str | None
    """As it was written, if it is MMDL text."""


def load(path: Path, more: Catalog | None = None) -> Flow:
    """It runs nothing, and may use `more` boxes than those installed. Raises FlowError."""
    return load_with_text(path, more).flow


def load_with_text(path: Path, more: Catalog | None = None) -> Loaded:
    def parse(text: str, folder: Path) -> Flow:
        if "\n" not in text.replace("\r\n", ""):  # otherwise a carriage return is part of a value
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        texts.append(text)
        return from_text(text, folder, more)

    texts: list[str] = []
    try:
        flow = flow_file.load_flow(path, parse=parse if is_text(path) else flow_file.parse_json)
    except FlowError as error:
        if path.suffix.lower() in (".json", SUFFIX) or not path.exists() or looks_like_flow(path):
            raise
        raise FlowError(f"{error}. If it is data, read it with a read_file box, or drop it on the window") from None
    return Loaded(replace(flow, from_archive=True) if _is_unzipped(path) else flow, next(iter(texts), None))


def _is_unzipped(path: Path) -> bool:
    """A flow that version 0.1 packed, or that was zipped by hand, has no mark. But its archive may still lie nearby."""
    if path.name != ARCHIVED_NAME:
        return False
    nearby = (archive for folder in path.absolute().parents[:3] for archive in folder.glob("*.zip"))
    return any(_came_out_of(archive, path) for archive in islice(nearby, _MOST_ARCHIVES))


def _came_out_of(archive: Path, path: Path) -> bool:
    """An archive that is younger than the file, and that the workbench did not make, is the user's copy of it."""
    with suppress(OSError, zipfile.BadZipFile):
        if archive.is_file():
            with ZipReader(archive) as packed:
                root = root_of(packed)
                if root is not None and crc32(path.read_bytes()) == packed.getinfo(root + ARCHIVED_NAME).CRC:
                    is_older = archive.stat().st_mtime <= path.stat().st_ctime  # unzipping sets mtime back, not ctime
                    return is_older or packed.comment.startswith(ARCHIVE_MARK)
    return False


def root_of(archive: zipfile.ZipFile) -> str | None:
    """The prefix of the members' names, if it holds a flow. Someone may have unpacked it and zipped its folder."""
    roots = (re.fullmatch(rf"([^/]+/)?{re.escape(ARCHIVED_NAME)}", name) for name in archive.namelist())
    return min((match[1] or "" for match in roots if match), key=len, default=None)


def from_text(text: str, folder: Path, more: Catalog | None = None) -> Flow:
    try:
        return read_text(text, folder, partial(catalog_of, more=more)).flow
    except ClauseError as error:
        raise FlowError(located(error, text)) from None


def store(flow: Flow, path: Path, more: Catalog | None = None) -> None:
    """All or nothing. Its paths still lead to the same files."""
    if path.absolute().parent.resolve() != flow.folder.resolve():
        flow = flow.moved_to(path.absolute().parent, catalog_of(flow, more))
    text = write_text(flow, partial(catalog_of, more=more)) if is_text(path) else flow_file.to_text(flow)
    save(text.encode(), path)
