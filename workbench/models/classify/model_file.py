"""A trained model in a file: a zip of JSON and plain arrays, with no code in it.

Each model in the file is the declared state of a `TrainedModel`: its kind is the tag, with "/VERSION" after version 1,
and its arrays are the fields. A file holds one slot, so its arrays have no axis for slots.
"""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pydantic

from workbench.core.base.errors import BoxError
from workbench.core.base.state import TAGGED, insist, sections_of
from workbench.core.base.state_tree import restored, snapshot
from workbench.core.base.zips import ZipReader
from workbench.core.box.box import total_bytes
from workbench.core.rows.columns import is_blank, is_number
from workbench.models.classify.ensembles import Vote
from workbench.models.classify.examples import MAX_CLASSES, Encoder
from workbench.models.classify.learner import TrainedModel
from workbench.models.classify.words import CELLS, WordCounts

FORMAT_VERSION = 2
_HEAD, _CATEGORIES, _MARK = "model.json", "categories.json", "workbench model"
_MOST_BYTES, _MOST_JSON_BYTES = 4_000_000_000, 100_000_000
_JSON_GROWTH, _SMALL_JSON_BYTES = 100, 5_000_000
"""JSON may unpack to this many times its size, or else to this many bytes."""


class _Part(pydantic.BaseModel):
    kind: str
    arrays: dict[str, str]
    """The entry of the zip that has each."""
    members: list["_Part"]


class SavedCut(pydantic.BaseModel):
    """The class `positive` is predicted just where its log odds are above these."""

    positive: str
    false_alarms: float
    log_odds: pydantic.FiniteFloat


class Usage(pydantic.BaseModel):
    """What the learner box did around its model. The defaults are for a file that does not say."""

    left_out: list[str] = []
    """The columns that seemed to identify rows. The model is given no values of theirs."""
    limits: dict[str, tuple[pydantic.FiniteFloat, pydantic.FiniteFloat]] = {}
    """A number beyond those of its column is drawn in to them."""
    cut: SavedCut | None = None
    ranks_certain: bool = False


class _SavedWords(pydantic.BaseModel):
    sizes: dict[str, pydantic.NonNegativeInt]
    """The words of each class."""
    order: tuple[Annotated[int, pydantic.Field(ge=0, le=MAX_CLASSES)], Literal[0, 1]]
    counts: str
    """The entry of the zip that has the counts of words."""


class ModelHead(pydantic.BaseModel):
    box: str
    rows: int
    target: str
    is_numeric: bool
    columns: dict[str, str]
    """Each is number, text, or blank if it had no value."""
    classes: list[str]
    usage: Usage = Usage()
    words: dict[str, _SavedWords] = {}
    """For each column of free text."""
    model: _Part

    @property
    def fields(self) -> list[pa.Field]:
        return [
            pa.field(name, pa.float64() if kind == "number" else pa.string(), metadata={kind: ""})
            for name, kind in self.columns.items()
        ]


def write_model(
    file: BinaryIO,
    box: str,
    rows: int,
    encoder: Encoder,
    model: TrainedModel,
    usage: Usage,
    words: Mapping[str, WordCounts],
) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

        def put(array: Any) -> str:
            with archive.open(name := f"{len(archive.namelist())}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
            return name

        def store(model: TrainedModel) -> _Part:
            [(key, arrays)] = snapshot(model).items()
            entries = {name: put(it[0] if name in _with_slots(type(model)) else it) for name, it in arrays.items()}
            members = model.members if isinstance(model, Vote) else ()
            return _Part(kind=key.removesuffix("/1"), arrays=entries, members=list(map(store, members)))

        kinds = {
            it.name: "number" if is_number(it.type) else "blank" if is_blank(it) else "text" for it in encoder.fields
        }
        head = ModelHead(
            box=box,
            rows=rows,
            target=encoder.target,
            is_numeric=encoder.is_numeric,
            columns=kinds,
            classes=encoder.classes.texts,
            usage=usage,
            words={
                name: _SavedWords(
                    sizes=dict(zip(it.classes, it.sizes.tolist(), strict=True)),
                    order=it.order.tolist(),
                    counts=put(it.counts),
                )
                for name, it in words.items()
            },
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
    except (ValueError, MemoryError, ArithmeticError, SyntaxError, tokenize.TokenError) as error:
        raise BoxError(f"{path} is damaged: {error}", "path") from None


def read_head(path: Path) -> ModelHead:
    with refusing_damage(path), ZipReader(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MOST_BYTES:
            raise BoxError(f"{path} would unpack to over 4 GB", "path")
        if (head := _json(archive, _HEAD))[_MARK] > FORMAT_VERSION:
            raise BoxError(f"{path} was saved by a later version of the workbench", "path")
        return ModelHead.model_validate(head)


def read_model(path: Path, head: ModelHead, encoder: Encoder, kinds: Collection[type]) -> tuple[TrainedModel, int]:
    """The model, which must be of these `kinds`, and its bytes. It also teaches a new encoder the model's codes."""
    with refusing_damage(path), ZipReader(path) as archive:

        def load(part: _Part) -> tuple[TrainedModel, int]:
            tag, _, version = part.kind.partition("/")
            arrays = {name: _array(archive, entry) for name, entry in part.arrays.items()}
            insist((kind := TAGGED.get(tag, object)) in kinds, f'the kind "{part.kind}"')
            arrays |= {name: arrays[name][None] for name in _with_slots(kind) & arrays.keys()}
            model = restored(kind, {f"{tag}/{version or 1}": arrays}, **encoder.dimensions)
            members = list(map(load, part.members))
            if isinstance(model, Vote):
                model = model._replace(members=[member for member, _ in members])
            return model, total_bytes(*arrays.values()) + sum(size for _, size in members)

        columns, texts = pydantic.TypeAdapter(tuple[list[str], list[str]]).validate_python(_json(archive, _CATEGORIES))
        encoder.adopt(head.classes, columns, texts)
        return load(head.model)


def read_words(path: Path, head: ModelHead) -> dict[str, WordCounts]:
    found = {}
    with refusing_damage(path), ZipReader(path) as archive:
        for name, saved in head.words.items():
            counts, sizes = _array(archive, saved.counts), list(saved.sizes.values())
            insist(head.columns.get(name) in ("text", "blank") and sum(sizes) < 2**62, "words")
            insist(counts.dtype == np.int32 and counts.shape == (CELLS,) and counts.min() >= 0, "words")
            found[name] = WordCounts(counts, np.array(sizes, np.int64), np.array(saved.order), list(saved.sizes))
    return found


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as entry:
        return np.lib.format.read_array(entry, allow_pickle=False)


def _with_slots(kind: type) -> set[str]:
    """The fields whose first axis is for slots."""
    fields = (it.field for section in sections_of(kind) for it in section.fields)
    return {it.name for it in fields if isinstance(it.shape, tuple) and it.shape[:1] == ("slots",)}


def _json(archive: zipfile.ZipFile, name: str) -> Any:
    entry = archive.getinfo(name)
    insist(entry.file_size <= min(_MOST_JSON_BYTES, max(_SMALL_JSON_BYTES, _JSON_GROWTH * entry.compress_size)), name)
    return json.loads(archive.read(name))
