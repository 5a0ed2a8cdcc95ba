"""Opening an archive that anyone may have made. It can only ever fill a new folder with plain files."""

import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from dataclasses import replace
from itertools import count
from pathlib import Path, PurePosixPath

from workbench.core.base.errors import FlowError
from workbench.core.base.figures import size
from workbench.core.base.files import portable
from workbench.core.base.zips import ZipReader
from workbench.core.flow.flow_file import load_flow, save_flow
from workbench.documents import ARCHIVE_MARK, ARCHIVED_NAME, root_of
from workbench.sharing.progress import Progress, unwatched

FORMAT_VERSION = 1
COMMENT = ARCHIVE_MARK + b" %d"
FLOW_NAME = ARCHIVED_NAME
DATA_FOLDER = "data"
MOST_FILES = 10_000
MOST_GROWTH, ALWAYS_ALLOWED_BYTES = 200, 100_000_000
"""An archive may unpack to this many times its size, or else to this many bytes."""

BLOCK = 1 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError)


def is_archive(path: Path) -> bool:
    """Whether a file is a flow's archive, as against zipped data."""
    try:
        if not path.is_file():
            return False
        with ZipReader(path) as archive:
            return root_of(archive) is not None
    except (OSError, *_DAMAGE):
        return False


def unpack(path: Path, into: Path, progress: Progress = unwatched) -> Path:
    """Makes a folder in `into`, named after the archive, and returns the flow file there. Raises FlowError."""
    try:
        with ZipReader(path) as archive:
            members = _members(archive)
            total = sum(member.file_size for member in members.values())
            if total > (most := max(ALWAYS_ALLOWED_BYTES, MOST_GROWTH * path.stat().st_size)):
                raise FlowError(f"it would unpack to {size(total)}, and the most for its size is {size(most)}")
            if total > shutil.disk_usage(into).free:
                raise FlowError(f"it would unpack to {size(total)}, which is more than the disk has free")
            with tempfile.TemporaryDirectory(prefix=".", dir=into) as scratch:
                draft, done = Path(scratch, "draft"), 0
                for place, member in members.items():
                    (draft / place).parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(member) as source, (draft / place).open("xb") as target:
                        while block := source.read(BLOCK):
                            done += target.write(block)
                            progress(done / total)
                if not (flow := load_flow(draft / FLOW_NAME, shown_as=FLOW_NAME)).from_archive:
                    save_flow(replace(flow, from_archive=True), draft / FLOW_NAME)
                folders = (into / (path.stem if n == 1 else f"{path.stem} ({n})") for n in count(1))
                return draft.rename(next(folder for folder in folders if not folder.exists())) / FLOW_NAME
    except FlowError as error:
        raise FlowError(f"cannot open {path.name}: {error}") from None
    except _DAMAGE as error:
        raise FlowError(f"cannot open {path.name}: it is damaged or cut short ({error})") from None
    except OSError as error:
        raise FlowError(f"cannot unpack {path.name} into {into}: {error.strerror or error}") from None


def _members(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The flow and its data, by where they go. Anything else is left in the archive."""
    stated = re.fullmatch(COMMENT.replace(b"%d", rb"(\d{1,9})"), archive.comment)
    if stated and int(stated[1]) > FORMAT_VERSION:
        raise FlowError(f"it has format version {int(stated[1])}, so it needs a newer workbench")
    if (root := root_of(archive)) is None:
        raise FlowError(f"it has no {FLOW_NAME}")
    if len(archive.infolist()) > MOST_FILES:
        raise FlowError(f"it holds more than {MOST_FILES:,} files")
    members = {}
    for member in archive.infolist():
        name, parts = member.filename, member.filename.removesuffix("/").split("/")
        if any(portable(part) != part for part in parts):
            raise FlowError(f"it holds {name!r}, which is not a plain name inside its folder")
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise FlowError(f"it holds {name!r}, which is a link or a device")
        if member.flag_bits & 1:
            raise FlowError("it has a password")
        if not member.is_dir() and (name == root + FLOW_NAME or name.startswith(f"{root}{DATA_FOLDER}/")):
            members[PurePosixPath(name.removeprefix(root))] = member
    return members
