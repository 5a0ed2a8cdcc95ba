"""Flows in files, as JSON or as MMDL text."""

from pathlib import Path

from workbench.catalog import catalog_of
from workbench.core import flow_file
from workbench.core.errors import FlowError
from workbench.core.files import save
from workbench.core.flow import Flow
from workbench.core.sql_tokens import ClauseError
from workbench.lang.cursor import located
from workbench.lang.reading import SUFFIX, read_text
from workbench.lang.writing import write_text


def is_text(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX


def load(path: Path) -> Flow:
    """It runs nothing. Raises FlowError."""
    return flow_file.load_flow(path, parse=from_text if is_text(path) else flow_file.parse_json)


def from_text(text: str, folder: Path) -> Flow:
    try:
        return read_text(text, folder, catalog_of).flow
    except ClauseError as error:
        raise FlowError(located(error, text)) from None


def store(flow: Flow, path: Path) -> None:
    """All or nothing. Its paths still lead to the same files."""
    if path.absolute().parent.resolve() != flow.folder.resolve():
        flow = flow.moved_to(path.absolute().parent, catalog_of(flow))
    save((write_text(flow, catalog_of) if is_text(path) else flow_file.to_text(flow)).encode(), path)
