"""Flows in files, as JSON or as MMDL text."""

import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from workbench.catalog import catalog_of
from workbench.core.base.errors import FlowError
from workbench.core.base.files import save
from workbench.core.box.box import Catalog
from workbench.core.flow import flow_file
from workbench.core.flow.flow import Flow
from workbench.core.sql.tokens import ClauseError
from workbench.lang.cursor import located
from workbench.lang.reading import SUFFIX, read_text
from workbench.lang.writing import write_text

ARCHIVED_NAME, ARCHIVE_MARK = "flow.json", b"stream-mining-workbench archive"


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
        if path.suffix.lower() in (".json", SUFFIX) or not path.is_file() or looks_like_flow(path):
            raise
        raise FlowError(f"{error}. If it is data, read it with a read_file box, or drop it on the window") from None
    return Loaded(replace(flow, from_archive=True) if _is_unzipped(path) else flow, next(iter(texts), None))


def _is_unzipped(path: Path) -> bool:
    """Version 0.1 did not mark the flows in its archives, but such an archive may still lie beside its flow."""
    folder = path.absolute().parent
    for archive in (*folder.glob("*.zip"), *folder.parent.glob("*.zip")) if path.name == ARCHIVED_NAME else ():
        with suppress(OSError, KeyError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(archive) as packed:
            if packed.comment.startswith(ARCHIVE_MARK) and crc32(path.read_bytes()) == packed.getinfo(path.name).CRC:
                return True
    return False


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
