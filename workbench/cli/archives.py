"""`workbench pack`, and an archive in the place of a flow."""

import filecmp
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from workbench.cli.terminal import plain
from workbench.core.base.errors import FlowError
from workbench.core.base.figures import size
from workbench.core.flow.flow import Flow
from workbench.sharing.unpacking import FLOW_NAME, is_archive, unpack


def pack_flow(flow: Flow, target: Path, choice: str) -> None:
    from workbench.sharing.contents import archive_contents  # these import every reader, which a run need not
    from workbench.sharing.packing import pack
    from workbench.sharing.uses import IncludedData

    if target.exists() and not is_archive(target):
        raise FlowError(f"{target} is there already, and is not a flow's archive")
    pack(flow, target, data := IncludedData(choice))
    lines = archive_contents(flow, data)
    print(plain(f"{target} ({size(target.stat().st_size)}) holds:"), *(f"  {plain(it)}" for it in lines), sep="\n")


def unpacked_beside(archive: Path) -> Path:
    """Its flow file, in a folder beside it. One that has just these files is used again, with the leave that it has."""
    beside = archive.absolute().parent
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=beside) as scratch:
            draft = unpack(archive, Path(scratch)).parent
            files = [str(path.relative_to(draft)) for path in draft.rglob("*") if path.is_file()]
            for folder in (beside / (archive.stem if n == 1 else f"{archive.stem} ({n})") for n in count(1)):
                if not folder.exists():
                    draft.rename(folder)
                elif filecmp.cmpfiles(draft, folder, files, shallow=False)[0] != files:
                    continue
                break
    except OSError as error:
        raise FlowError(f"cannot unpack {archive.name} into {beside}: {error.strerror}") from None
    return folder / FLOW_NAME


@contextmanager
def unpacked_for_now(archive: Path) -> Iterator[Path]:
    """Its flow file, in a temporary folder."""
    with tempfile.TemporaryDirectory() as scratch:
        yield unpack(archive, Path(scratch).resolve())
