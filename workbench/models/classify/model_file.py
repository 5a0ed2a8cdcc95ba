"""A trained model in a file: a zip of JSON and plain arrays, with no code in it."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pydantic

from workbench.core.base.errors import BoxError
from workbench.core.rows.columns import is_blank, is_number
from workbench.models.classify.examples import Encoder
from workbench.models.classify.learner import Saved, insist

FORMAT_VERSION = 1
_HEAD, _CATEGORIES, _MARK = "model.json", "categories.json", "workbench model"
_MOST_BYTES, _MOST_JSON_BYTES = 4_000_000_000, 100_000_000


class _Part(pydantic.BaseModel):
    kind: str
    arrays: dict[str, str]
    """The entry of the zip that has each."""
    members: list["_Part"]


class Head(pydantic.BaseModel):
    box: str
    rows: int
    target: str
    is_numeric: bool
    columns: dict[str, str]
    """Each is number, text, or blank if it had no value."""
    classes: list[str]
    model: _Part

    @property
    def fields(self) -> list[pa.Field]:
        return [
            pa.field(name, pa.float64() if kind == "number" else pa.string(), metadata={kind: ""})
            for name, kind in self.columns.items()
        ]


def write_model(file: BinaryIO, box: str, rows: int, encoder: Encoder, model: Saved) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

        def store(saved: Saved) -> _Part:
            entries = {name: f"{len(archive.namelist()) + at}.npy" for at, name in enumerate(saved.arrays)}
            for name, array in saved.arrays.items():
                with archive.open(entries[name], "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, array, allow_pickle=False)
            return _Part(kind=saved.kind, arrays=entries, members=list(map(store, saved.members)))

        kinds = {
            it.name: "number" if is_number(it.type) else "blank" if is_blank(it) else "text" for it in encoder.fields
        }
        head = Head(
            box=box,
            rows=rows,
            target=encoder.target,
            is_numeric=encoder.is_numeric,
            columns=kinds,
            classes=encoder.classes.texts,
            model=store(model),
        )
        archive.writestr(_HEAD, json.dumps({_MARK: FORMAT_VERSION, **head.model_dump()}, indent=1))
        archive.writestr(_CATEGORIES, json.dumps([encoder.categories.columns, encoder.categories.texts]))


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BoxError(f"cannot read {path}: {error.strerror or error}", "path") from None
    except (zipfile.BadZipFile, zlib.error, pydantic.ValidationError, KeyError, EOFError, RuntimeError, TypeError):
        raise BoxError(f"{path} is not a saved model, or is damaged; a learner's save makes one", "path") from None
    except (ValueError, MemoryError) as error:
        raise BoxError(f"{path} is damaged: {error}", "path") from None


def read_head(path: Path) -> Head:
    with refusing_damage(path), zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MOST_BYTES:
            raise BoxError(f"{path} would unpack to over 4 GB", "path")
        if (head := _json(archive, _HEAD))[_MARK] > FORMAT_VERSION:
            raise BoxError(f"{path} was saved by a later version of the workbench", "path")
        return Head.model_validate(head)


def read_model(path: Path, head: Head, encoder: Encoder) -> Saved:
    """It also teaches a new encoder the model's classes and categories."""
    with refusing_damage(path), zipfile.ZipFile(path) as archive:

        def array(name: str) -> Any:
            with archive.open(name) as entry:
                return np.lib.format.read_array(entry, allow_pickle=False)

        def load(part: _Part) -> Saved:
            arrays = {name: array(entry) for name, entry in part.arrays.items()}
            return Saved(part.kind, arrays, tuple(map(load, part.members)))

        columns, texts = pydantic.TypeAdapter(tuple[list[str], list[str]]).validate_python(_json(archive, _CATEGORIES))
        insist(set(columns) <= set(encoder.category_columns), "categories")
        encoder.classes.replace([""] * len(head.classes), head.classes)
        encoder.categories.replace(columns, texts)
        encoder.sizes = (len(head.classes), len(texts))
        return load(head.model)


def _json(archive: zipfile.ZipFile, name: str) -> Any:
    insist(archive.getinfo(name).file_size <= _MOST_JSON_BYTES, name)
    return json.loads(archive.read(name))
