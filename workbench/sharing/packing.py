"""A flow and its data as one zip archive."""

import glob
import sqlite3
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path, PurePosixPath

from workbench.catalog import catalog_of
from workbench.core.base.errors import BoxError, FlowError, Problem, explain
from workbench.core.base.files import Replacement, portable, same_file
from workbench.core.box.box import Site
from workbench.core.flow.flow import Flow
from workbench.core.flow.flow_file import to_text
from workbench.core.flow.withholding import without_secrets
from workbench.sharing.narrowing import narrowed
from workbench.sharing.progress import Progress, unwatched
from workbench.sharing.samples import first_lines
from workbench.sharing.unpacking import BLOCK, COMMENT, DATA_FOLDER, FLOW_NAME, FORMAT_VERSION, MOST_FILES
from workbench.sharing.uses import IncludedData
from workbench.streams.files.contents import binary_format
from workbench.streams.files.paths import Paths

_DEFAULT_ENDINGS = {"write_file": ".csv", "history": ".history"}
"""The boxes that are given no path write beside the flow, under their own names."""


def pack(flow: Flow, path: Path, data: IncludedData, progress: Progress = unwatched) -> None:
    """Write an archive, whole or not at all. Its flow reads and writes only in its own folder. Raises FlowError."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if any(same_file(path, file) for file in _read_by(flow)):
                raise FlowError(f"cannot write {path}, because the flow reads it")
            ready = (flow, set[str]()) if data is IncludedData.NONE else narrowed(flow, data, Path(scratch), progress)
            packer = _Packer(*ready, data, Path(scratch))
            if len(packer.files) >= MOST_FILES:
                raise FlowError(f"an archive holds fewer than {MOST_FILES:,} data files, not {len(packer.files):,}")
            shared = without_secrets(packer.flow, catalog_of(flow), keep=True)
            with Replacement(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
                packed.comment = COMMENT % FORMAT_VERSION
                packed.writestr(FLOW_NAME, to_text(replace(shared, from_archive=True)))
                _copy(packer.files, packed, progress)
    except (OSError, sqlite3.Error) as error:
        raise FlowError(f"cannot make {path}: {explain(error) if isinstance(error, OSError) else error}") from None


def _read_by(flow: Flow) -> Iterator[Path]:
    for box, parameter, written in flow.paths(catalog_of(flow)):
        if parameter.role == "input file":
            with suppress(BoxError):  # the packer will say why
                yield from Paths(Site(box, flow.folder, catalog_of(flow)).path(written)).found()


def _copy(files: dict[PurePosixPath, Path], packed: zipfile.ZipFile, progress: Progress) -> None:
    """Copy files into an archive. One that is still growing is taken as far as it went at the start."""
    sizes = {member: path.stat().st_size for member, path in files.items()}
    done, total = 0, sum(sizes.values())
    for member, left in sizes.items():
        with files[member].open("rb") as source, packed.open(str(member), "w", force_zip64=left > 1 << 30) as target:
            while block := source.read(min(BLOCK, left)):
                target.write(block)
                done, left = done + len(block), left - len(block)
                progress(done / total)


class _Packer:
    """Works out the `flow` to pack, and the file behind each member. Boxes that are `ready` need no sample taken."""

    def __init__(self, flow: Flow, ready: set[str], data: IncludedData, scratch: Path) -> None:
        self.flow = flow
        self.files: dict[PurePosixPath, Path] = {}
        self._data, self._scratch = data, scratch
        self._places: dict[Path, PurePosixPath] = {}
        self._taken = {FLOW_NAME, DATA_FOLDER, *map(str.casefold, _default_outputs(flow))}
        for box, parameter, written in flow.paths(catalog_of(flow)):
            if written in ("-", "/dev/stdin"):
                continue
            try:
                path = Site(box, flow.folder, catalog_of(flow)).path(written)
                place = (
                    self._output(path)
                    if parameter.role == "output file"
                    else self._input(box, Paths(path), can_be_cut=parameter.holds == "table" and box not in ready)
                )
            except BoxError as error:
                raise FlowError(Problem.of(box, error)) from None
            self.flow = self.flow.with_param(box, parameter.name, str(place))

    def _output(self, path: Path) -> PurePosixPath:
        """Beside the flow, so that no folder is named."""
        return self._place(path, PurePosixPath(path.name))

    def _input(self, box: str, paths: Paths, *, can_be_cut: bool) -> PurePosixPath:
        spec, found = self.flow.boxes[box], paths.found()
        if (
            not found
            and self._data is not IncludedData.NONE
            and not spec.using.get("follow")
            and not paths.path.is_fifo()
        ):
            paths.existing()
        if found and self._data is IncludedData.SAMPLE and can_be_cut:
            file = first_lines(found[0], Path(tempfile.mkdtemp(dir=self._scratch)))
            self.files[place := self._place(file, PurePosixPath(DATA_FOLDER, file.name))] = file
            return place
        top = paths.folder if paths.is_many else paths.path
        place = self._place(top, PurePosixPath(DATA_FOLDER, box if paths.is_many else top.name))
        if paths.is_many and (not found or self._data is IncludedData.NONE):  # so no folder need be named
            return PurePosixPath(glob.escape(str(place)), paths.path.name if glob.has_magic(paths.path.name) else "*")
        if self._data is not IncludedData.NONE:
            for file in found:
                member = place.joinpath(*map(portable, file.relative_to(top).parts))
                if self.files.get(member, file).name != file.name:
                    raise BoxError(
                        f"{file.name} and {self.files[member].name} would have the same name on some systems"
                    )
                self.files[member] = self._settled(file)
        pattern = paths.path.absolute().relative_to(top.absolute())
        return PurePosixPath(glob.escape(str(place)), *pattern.parts) if pattern.parts else place

    def _place(self, path: Path, wanted: PurePosixPath) -> PurePosixPath:
        """A file's place in the archive, which is the same for the same file and never that of another."""
        places = _numbered(PurePosixPath(*map(portable, wanted.parts)))
        free = next(place for place in places if str(place).casefold() not in self._taken)
        self._taken.add(str(place := self._places.setdefault(path.resolve(), free)).casefold())
        return place

    def _settled(self, file: Path) -> Path:
        """The file to pack. A database in use has rows in its journal, so SQLite makes a copy of it."""
        if binary_format(file) != "sqlite":
            return file
        copy = Path(tempfile.mkdtemp(dir=self._scratch), file.name)
        with (
            closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(copy)) as target,
        ):
            source.backup(target)
        return copy


def _default_outputs(flow: Flow) -> Iterator[str]:
    for name, spec in flow.boxes.items():
        if spec.run in _DEFAULT_ENDINGS and not spec.using.get("path"):
            yield name + _DEFAULT_ENDINGS[spec.run]


def _numbered(path: PurePosixPath) -> Iterator[PurePosixPath]:
    yield path
    stem, dot, endings = path.name.partition(".")
    yield from (path.with_name(f"{stem}_{number}{dot}{endings}") for number in count(2))
