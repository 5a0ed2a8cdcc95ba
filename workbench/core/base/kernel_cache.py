"""Compiled kernels on disk: one checksummed file for each variant of a kernel, named by the digest of its inputs.

There is no index, so reading needs no lock: a file appears whole, by renaming, and two processes that write the same
name write equivalent code. A file that is missing, unreadable or damaged is a miss, and is replaced after compiling.
"""

import hashlib
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

VARIANTS_KEPT = 12
"""How many variants of one kernel stay, so that checkouts and compiler settings can share a folder."""
DAYS_KEPT = 90
"""How long an unused file stays. This clears away kernels that were renamed or removed."""

_PATIENCE_SECONDS = 180
"""No kernel takes so long to compile, so a process that holds its lock for longer has been suspended."""
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class CacheEntry:
    """One variant of one kernel, in the first of some folders that serves."""

    def __init__(self, folders: Sequence[Path], kernel: str, digest: str) -> None:
        self._folders, self._kernel, self._digest = folders, kernel, digest
        self._name = f"{kernel}-{digest}.kernel"

    def read(self) -> bytes | None:
        """The bytes that were written for this entry, or None if no folder has them intact."""
        for folder in self._folders:
            try:
                stored = (folder / self._name).read_bytes()
            except OSError:
                continue
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == self._checksum(content):
                with suppress(OSError):
                    os.utime(folder / self._name)  # pruning goes by the time of last use
                return content
        return None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Wait until no other process is compiling this entry, and keep the others waiting meanwhile.

        The system lets go of the lock however its holder ends. Where no lock can be had, nobody waits.
        """
        from filelock import FileLock, Timeout

        for folder in self._folders:
            lock = FileLock(path := folder / f"{self._name}.lock", timeout=_PATIENCE_SECONDS)
            try:
                lock.acquire()
            except Timeout:
                break
            except OSError:
                continue
            try:
                yield
            finally:
                lock.release()
                with suppress(OSError):
                    path.unlink()  # whoever locks a new file of this name will find the entry written
            return
        yield

    def write(self, content: bytes) -> None:
        """Store the bytes if any folder can take them. If none can, the next process compiles the kernel again."""
        for folder in self._folders:
            partial = folder / f"{uuid.uuid4().hex}.partial.kernel"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(self._checksum(content) + content)
                partial.replace(folder / self._name)
            except OSError:
                with suppress(OSError):
                    partial.unlink()
            else:
                self._prune(folder)
                return

    def _checksum(self, content: bytes) -> bytes:
        """The checksum covers the digest too, so that another entry's file does not pass under this name."""
        return hashlib.sha256(self._digest.encode() + content).digest()

    def _prune(self, folder: Path) -> None:
        last_used: dict[Path, float] = {}
        for path in folder.glob("*.kernel"):
            with suppress(OSError):  # another process may be pruning too
                last_used[path] = path.stat().st_mtime
        variants = [path for path in last_used if path.name.startswith(f"{self._kernel}-")]
        superseded = sorted(variants, key=last_used.__getitem__)[:-VARIANTS_KEPT]
        expired = [path for path, used in last_used.items() if used < time.time() - DAYS_KEPT * 86_400]
        for path in superseded + expired:
            with suppress(OSError):
                path.unlink()
