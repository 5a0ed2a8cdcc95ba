"""A folder for a history that lasts for one run."""

import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from workbench.core.history.spill import spill_folder

_PREFIX = "workbench-history-"
_UNLOCKED_SECONDS = 60
"""A folder that is newer may be about to be locked."""


def lock_on(folder: Path) -> FileLock:
    """The system lets go of the lock however the process ends."""
    return FileLock(folder / "lock", timeout=0, thread_local=False)


class Scratch:
    """A locked temporary folder. Making one removes the folders that killed runs have left behind."""

    def __init__(self) -> None:
        for folder in Path(spill_folder()).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if not folder.is_symlink() and folder.stat().st_mtime < time.time() - _UNLOCKED_SECONDS:
                    with lock_on(folder):
                        pass
                    shutil.rmtree(folder)
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=spill_folder()))
        self._lock = lock_on(self.folder)
        self._lock.acquire()

    def remove(self) -> None:
        self._lock.release()
        shutil.rmtree(self.folder, ignore_errors=True)
