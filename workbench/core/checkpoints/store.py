"""A folder of checkpoints. Each is a zip, whose entries have checksums, and is put in place all or nothing."""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import pydantic
from filelock import Timeout

from workbench.core.base.errors import FlowError, Problem, RunError
from workbench.core.base.figures import size
from workbench.core.base.files import Replacement, sync_folder
from workbench.core.base.zips import ZipReader
from workbench.core.box.roles import Claim
from workbench.core.checkpoints.earlier_defaults import EDITION
from workbench.core.history.scratch import lock_on

FORMAT_VERSION = 2
DEFAULT_QUOTA = 10_000_000_000

_MARK, _HEAD, _EXTENTS = "workbench checkpoint", "checkpoint.json", "closed.json"
_NAME = re.compile(r"([0-9]{9,})\.checkpoint")
_BULK = re.compile(r"[0-9a-f]{64}\.bulk")
_DRAFT = re.compile(rf"\.({_NAME.pattern}|{_BULK.pattern}|{re.escape(_EXTENTS)})\.[0-9a-f]+\.part")
_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError, EOFError, RuntimeError, OSError)


class CannotResume(FlowError):
    """Nothing has been overwritten."""


class Damaged(CannotResume):
    """No change to the flow or its files would mend it."""

    @classmethod
    def state_of(cls, box: str, fault: Exception) -> "Damaged":
        return cls(Problem(box, f"its saved state is damaged ({fault})"))


class Entry(pydantic.BaseModel):
    """What is known of a box without reading its state. Only a source has `columns`."""

    columns: list[str]
    rows: int
    has_ended: bool
    bulk: list[Annotated[str, pydantic.Field(pattern="^[0-9a-f]{64}$")]]
    claim: Claim | None = None


class Head(pydantic.BaseModel):
    """`flow` is the part of the flow that must not change. Until the run `has_begun`, no box has taken a row.

    `edition` is that of the defaults with which the run was started.
    """

    token: Annotated[str, pydantic.Field(pattern="^[0-9a-f]{8}$")]
    """The token goes into the names of drafts."""
    edition: int = pydantic.Field(1, ge=1, le=EDITION)
    flow: dict[str, Any]
    seconds: float
    rows: int
    has_begun: bool
    is_final: bool
    sources: list[str]
    boxes: dict[str, Entry]

    @property
    def bulk(self) -> set[str]:
        return {key for entry in self.boxes.values() for key in entry.bulk}


class Store:
    """A store keeps the newest two checkpoints, and for each source that has ended, the last from before that and from
    before its last row.

    Opening it takes a lock and changes nothing else. `heads` has those that are whole, by number, oldest first.
    Once a run is under way it raises RunError, and before that FlowError.
    """

    def __init__(self, folder: Path, quota: int = DEFAULT_QUOTA, *, afresh: bool = False) -> None:
        self.folder, self._quota = folder, quota
        self.heads: dict[int, Head] = {}
        self.damaged: list[str] = []
        self._room_taken = 0
        self._unclaimed: set[str] = set()
        """Bulk for checkpoints that are under way."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = lock_on(folder)
            self._lock.acquire()
        except Timeout:
            raise FlowError(f"another run is using the checkpoints in {folder}") from None
        except OSError as error:
            reason = "it is not a folder" if folder.is_file() else error.strerror
            raise FlowError(f"cannot keep checkpoints in {folder}: {reason}") from None
        try:
            if not afresh:
                self._look()
        except BaseException:
            self.close()
            raise

    @property
    def nbytes(self) -> int:
        return sum(path.stat().st_size for pattern in (_NAME, _BULK) for path in self._matching(pattern))

    def states(self, number: int) -> dict[str, bytes]:
        """Each box's state, in the present format. Raises CannotResume."""
        head = self.heads[number]
        with zipfile.ZipFile(self._path(number)) as archive:
            states = {name: archive.read(f"{at}.state") for at, name in enumerate(head.boxes)}
            version = json.loads(archive.read(_HEAD))[_MARK]
        return (
            states
            if version == FORMAT_VERSION
            else {name: self._migrated(head, name, it) for name, it in states.items()}
        )

    def last_heads(self) -> Iterator[Head | None]:
        """For starting afresh: the heads in the folder, newest first, with None for one that cannot be read."""
        for path in sorted(self._matching(_NAME), key=lambda path: -int(path.stem)):
            head = None
            with suppress(*_DAMAGE), ZipReader(path) as archive:
                head = Head.model_validate_json(archive.read(_HEAD))
            yield head

    def before_last_row(self, source: str) -> list[int]:
        """The checkpoints at which a source had given one row fewer than at the newest."""
        rows = self.heads[max(self.heads)].boxes[source].rows - 1
        return [at for at, it in self.heads.items() if source in it.boxes and it.boxes[source].rows == rows]

    def fetch(self, key: str) -> bytes:
        return (self.folder / f"{key}.bulk").read_bytes()

    def extents(self) -> dict[str, int]:
        """The boxes' extents when the last run closed them. There are none after a crash."""
        with suppress(*_DAMAGE):
            return pydantic.TypeAdapter(dict[str, int]).validate_json((self.folder / _EXTENTS).read_bytes())
        return {}

    def go_on_from(self, number: int | None) -> None:
        """Delete later checkpoints, which the outputs will no longer match, and what crashes have left."""
        with self._explained():
            self.heads = {each: head for each, head in self.heads.items() if each <= (number or 0)}
            for path in (*self._matching(_DRAFT), self.folder / _EXTENTS):
                path.unlink(missing_ok=True)
            self._sweep()

    def keep(self, data: bytes) -> str:
        key = key_of(data)
        self._unclaimed.add(key)
        with self._explained():
            if not (path := self.folder / f"{key}.bulk").exists():
                self._make_room(len(data), self._room_taken + len(data))
                with Replacement(path) as file:
                    file.write(data)
        return key

    def add(self, head: Head, states: Mapping[str, bytes]) -> None:
        number, text = max(self.heads, default=0) + 1, json.dumps({_MARK: FORMAT_VERSION, **head.model_dump()})
        with self._explained():
            self._make_room(nbytes := len(text) + sum(len(it) + 200 for it in states.values()), self.nbytes + nbytes)
            with Replacement(self._path(number)) as file, zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_HEAD, text)
                for at, name in enumerate(head.boxes):
                    archive.writestr(f"{at}.state", states[name])
            sync_folder(self.folder)
            self.heads[number] = head
            self._unclaimed -= head.bulk
            wanted = {*list(self.heads)[-2:], *self._last_before_ends()}
            self.heads = {each: it for each, it in self.heads.items() if each in wanted}
            self._sweep()

    def note_extents(self, extents: Mapping[str, int]) -> None:
        if extents:
            with suppress(OSError), Replacement(self.folder / _EXTENTS) as file:  # as after a crash, then
                file.write(json.dumps(extents).encode())

    def close(self) -> None:
        self._lock.release()

    def _look(self) -> None:
        sound: set[str] = set()
        for path in sorted(self._matching(_NAME), key=lambda path: int(path.stem)):
            try:
                with ZipReader(path) as archive:
                    if (saved := json.loads(archive.read(_HEAD)))[_MARK] > FORMAT_VERSION:
                        raise FlowError(f"{path} was saved by a later version of the workbench")
                    head = Head.model_validate(saved)
                    is_whole = archive.testzip() is None and len(archive.namelist()) == len(head.boxes) + 1
                sound |= {key for key in head.bulk - sound if key_of(self.fetch(key)) == key}
            except _DAMAGE:
                is_whole = False
            if is_whole and head.bulk <= sound:
                self.heads[int(path.stem)] = head
            else:
                self.damaged.append(path.name)
        if self.damaged and not self.heads:
            raise CannotResume(f"every checkpoint in {self.folder} is damaged, so the run can only start afresh")

    def _migrated(self, head: Head, name: str, state: bytes) -> bytes:
        from workbench.core.checkpoints.format1.migration import migrated  # few runs need it

        try:
            return migrated(head.flow["boxes"][name]["run"], state, self.fetch)
        except Exception as error:
            raise Damaged.state_of(name, error) from error

    def _last_before_ends(self) -> Iterator[int]:
        for source in self.heads[max(self.heads)].sources:
            going = [at for at, it in self.heads.items() if source in it.boxes and not it.boxes[source].has_ended]
            yield from going[-1:]
            yield from self.before_last_row(source)[-1:]

    def _make_room(self, nbytes: int, total: int) -> None:
        """The newest checkpoint stays, whatever happens to the next."""
        while total > self._quota and len(self.heads) > 1:
            del self.heads[min(self.heads)]
            self._sweep()
            total = self._room_taken + nbytes
        if total > self._quota:
            raise OSError(0, f"it would take {size(total)} with the last one, and the quota is {size(self._quota)}")
        self._room_taken = total

    def _sweep(self) -> None:
        wanted = {self._path(number).name for number in self.heads}
        wanted |= {f"{key}.bulk" for key in self._unclaimed.union(*(head.bulk for head in self.heads.values()))}
        for path in (*self._matching(_NAME), *self._matching(_BULK)):
            if path.name not in wanted:
                path.unlink()
        self._room_taken = self.nbytes

    def _matching(self, pattern: re.Pattern[str]) -> list[Path]:
        return [path for path in self.folder.iterdir() if pattern.fullmatch(path.name)]

    def _path(self, number: int) -> Path:
        return self.folder / f"{number:09}.checkpoint"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cure = "; the run can be resumed from the last one" if self.heads else ""
            raise RunError(
                Problem(None, f"cannot save a checkpoint in {self.folder}: {error.strerror}{cure}")
            ) from None


def newest_head(folder: Path) -> Head | None:
    """That of the last whole checkpoint in a folder. It takes no lock."""
    for path in sorted(folder.glob("*.checkpoint"), reverse=True):
        with suppress(*_DAMAGE), ZipReader(path) as archive:
            return Head.model_validate_json(archive.read(_HEAD))
    return None


def key_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
