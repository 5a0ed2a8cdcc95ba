"""Live sources and publishers go on from a release's checkpoints, and from their own, as that release did."""

import functools
import json
import re
import shutil
import time
import zipfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.checkpoints import feed_scenes, trees
from tests.checkpoints.feed_scenes import SCENES
from tests.checkpoints.flows.feeds import SHOWN_LIVE
from tests.harness import sized
from workbench.core.checkpoints import checkpointer
from workbench.core.checkpoints.packing import pack, unpack
from workbench.core.checkpoints.store import FORMAT_VERSION, CannotResume, Store

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoints_v1_feeds.zip"

every_scene = pytest.mark.parametrize("name", SCENES)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    with zipfile.ZipFile(FIXTURE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"))
    return folder


def comparable(seen):
    """The release described followed files as they were at the resume, not as it read them. It signed no header."""
    seen["notes"]["layout"] = re.sub(r"(?<=baskets),.*|, from \d+ files?", "", seen["notes"].get("layout", ""))
    seen["guesses"] = {} if seen["guesses"].get("format") == "baskets" else seen["guesses"]
    return seen | {"written": [re.sub(r'^"(\w+)",', r"\1,", text) for text in seen["written"]]}


def resumed(name, *arguments):
    return comparable(SCENES[name].resumed(*arguments))


@functools.cache
def expected(scene):
    return comparable(json.loads((scene / "resumed.json").read_text()))


def edited(scene, copy, change):
    """A copy in the present format, where `change(tree)` has edited the state of the box "it"."""
    store = Store(shutil.copytree(scene, copy) / "saved")
    migrated = store.states(max(store.heads))
    store.close()
    change(tree := unpack(migrated["it"]))

    def put(head, states):
        head["workbench checkpoint"] = FORMAT_VERSION
        states[:] = (migrated | {"it": pack(tree)[0]}).values()

    feed_scenes.rewrite(copy, put)
    return copy


@functools.cache
def filled_fields(scene):
    found = trees.fields_in(trees.newest(scene)[2]["box"])
    return sorted({field for field, fields, key in found if not trees.is_zero(fields[key])})


@every_scene
def test_a_released_checkpoint_goes_on_as_the_release_did(name, released):
    seen = expected(released / name)
    assert resumed(name, released / name, seen["count"]) == seen


@every_scene
def test_a_checkpoint_of_our_own_goes_on_as_the_release_did(name, released, tmp_path):
    seen = expected(released / name)
    with mock.patch.object(checkpointer, "EDITION", 1):
        scene = SCENES[name].crash(tmp_path / "it")
    assert resumed(name, scene, seen["count"]) == seen


@pytest.mark.slow
@pytest.mark.parametrize("tag", SHOWN_LIVE)
def test_zeroing_any_field_is_noticed(tag, released, tmp_path):
    def is_noticed(field, name):
        seen, zeroing = expected(released / name), trees.changing(field, trees.zeroed)
        copy = edited(released / name, tmp_path / f"{field.split()[-1]} {name}", zeroing)
        try:
            return resumed(name, copy, seen["count"], patience(name, released)) != seen
        except CannotResume:
            return True

    def is_shown(field):
        return any(is_noticed(field, name) for name in SCENES if field in filled_fields(released / name))

    assert [field for field in SHOWN_LIVE[tag].split() if not is_shown(f"{tag}: {field}")] == []


@functools.cache
def patience(name, released):
    """How long to wait for rows that may never come: twice what a sound resume takes."""
    began = time.monotonic()
    SCENES[name].resumed(released / name, expected(released / name)["count"])
    return 2 * (time.monotonic() - began)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, scene in SCENES.items() if not scene.server_kind])
def test_garbled_values_are_refused_or_harmless(name, released, tmp_path):
    scene, draws = released / name, np.random.default_rng(zlib.crc32(name.encode()))
    faults = []
    for at, field in enumerate(draws.permutation(filled_fields(scene) * 2)[: sized(3, None)]):
        copy = edited(scene, tmp_path / str(at), trees.changing(field, lambda value: trees.garbled(value, draws)))
        try:
            SCENES[name].resumed(copy, expected(scene)["count"], patience(name, released))
        except CannotResume:
            pass
        except Exception as error:
            if "pipe has none of the columns" not in str(error):  # other names are valid, and so is saying this
                faults.append(f"{field}: {error!r:.200}")
    assert faults == []


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("date spelling: patterns", [r"(?P<y>.*)"]),
        ("number spelling: thousands", "]("),
        ("text column: zone", "../../zone"),
        ("decoding: encoding", "rot13"),
        ("dialect: delimiter", "\n"),
        ("dialect: width", 2**40),
    ],
)
def test_a_spelling_or_dialect_that_no_text_could_have_given_is_refused(field, value, released, tmp_path):
    name = "tables in several dialects"
    with pytest.raises(CannotResume, match="its saved state is damaged"):
        SCENES[name].resumed(edited(released / name, tmp_path / "it", trees.changing(field, lambda _: value)))
