"""Every box declares all its state, and nothing but its state, and a restore trusts none of it."""

import functools
import inspect
import os
import pkgutil
import re
import shutil
import zlib
from collections import defaultdict, deque
from importlib import import_module
from typing import get_args

import numpy as np
import pyarrow as pa
import pytest

import workbench
from tests.checkpoints import scenes, trees
from tests.checkpoints.flows import FLOWS, IDLE
from tests.harness import sized
from workbench.core.base import state
from workbench.core.base.errors import RunError
from workbench.core.box.box import Box
from workbench.core.checkpoints import cuts
from workbench.core.checkpoints.store import CannotResume

every_flow = pytest.mark.parametrize("name", FLOWS)


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    return functools.cache(lambda name: scenes.crash(scenes.lay_out(FLOWS[name], tmp_path_factory.mktemp("s") / "it")))


@pytest.fixture(scope="session")
def holders(scene):
    """For each field, the flows in which it is not zero. A field that holds parts counts as having none."""
    found = defaultdict(list)
    for name in FLOWS:
        for field, fields, key in trees.fields_in(trees.newest(scene(name))[2]):
            if trees.has_parts(fields[key]):
                found[field] = None
            elif not trees.is_zero(fields[key]) and found[field] is not None and name not in found[field]:
                found[field].append(name)
    return found


def declared():
    """The fields that a box may have, by tag."""
    packages = tuple(f"workbench.{name}." for name in ("core", "models", "streams", "plugins"))
    for module in pkgutil.walk_packages(workbench.__path__, "workbench."):
        if module.name.startswith(packages):
            import_module(module.name)
    ours = {tag: kind for tag, kind in sorted(state.TAGGED.items()) if kind.__module__.startswith(packages)}
    return {tag: [f"{tag}: {it.field.name}" for it in state.sections_of(kind)[-1].fields] for tag, kind in ours.items()}


def attributes(value, seen=()):
    """All that can be reached from a box, by reflection, but for what is marked as unsaved."""
    kind = type(value)
    if id(value) in seen:
        return "again"
    seen = (*seen, id(value))
    if isinstance(value, np.ndarray | pa.Array | pa.RecordBatch | state.Bulk):
        return trees.plain(value)
    if isinstance(value, dict):
        return {repr(attributes(key)): attributes(it, seen) for key, it in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if kind in (list, tuple, deque):
        return {at: attributes(it, seen) for at, it in enumerate(value)}
    if kind in (type(None), bool, int, float, str, bytes, bytearray) or isinstance(value, np.generic):
        return trees.plain(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if not kind.__module__.startswith("workbench.") or not (hasattr(value, "__dict__") or hasattr(value, "_asdict")):
        return None
    hints = {name: it for each in reversed(kind.__mro__) for name, it in inspect.get_annotations(each).items()}
    skipped = {name for name, hint in hints.items() if any(it is state.UNSAVED for it in get_args(hint))}
    skipped |= {name for name, it in inspect.getmembers(kind) if isinstance(it, functools.cached_property)}
    skipped |= {"site", "params", "streams", "recovery", "notes"} if isinstance(value, Box) else set()
    own = value._asdict() if isinstance(value, tuple) else vars(value)
    defaults = {name: getattr(kind, name) for name in hints if hasattr(kind, name)}
    return {name: attributes(it, seen) for name, it in (defaults | own).items() if name not in skipped}


def differences(one, other, place=""):
    if isinstance(one, dict) and isinstance(other, dict):
        keys = dict.fromkeys([*one, *other])
        return [it for key in keys for it in differences(one.get(key, ...), other.get(key, ...), f"{place}.{key}")]
    return [] if one == other else [f"{place}: {one!s:.60} became {other!s:.60}"]


def undeclared(folder, monkeypatch):
    """How the box "it" differs after a restore from what it was when it was saved."""
    found, snapshot = [], cuts.snapshot

    def look(box):
        if isinstance(box, Box) and box.site.name == "it":
            found.append({"": attributes(box), "saved": trees.plain(snapshot(box))})

    monkeypatch.setattr(cuts, "snapshot", lambda box: (snapshot(box), look(box))[0])
    scenes.crash(folder)
    saved = found[-1]
    monkeypatch.setattr(cuts, "snapshot", snapshot)
    story = scenes.story_of(folder)
    up_to_checkpoint = story._up_to_checkpoint
    story._up_to_checkpoint = lambda engine: (look(engine.nodes["it"].box), up_to_checkpoint(engine))[1]
    story.run(crashes_at=0)
    return differences(saved, found[-1])


@pytest.mark.slow
@every_flow
def test_a_restored_box_is_the_box_that_was_saved(name, tmp_path, monkeypatch):
    assert undeclared(scenes.lay_out(FLOWS[name], tmp_path / "it"), monkeypatch) == []


@pytest.mark.slow
@every_flow
def test_a_checkpoint_names_no_module_class_or_attribute(name, scene):
    path, _, tree = trees.newest(scene(name))
    assert b"workbench." not in path.read_bytes()
    assert not [key for _, _, key in trees.fields_in(tree) if key.startswith("_")]


def changing(field, change):
    def edit(tree):
        for name, fields, key in list(trees.fields_in(tree)):
            if name == field:
                change(fields, key)

    return lambda copy: trees.rewrite(copy, edit)


@pytest.mark.slow
@pytest.mark.parametrize("tag", declared())
def test_zeroing_any_field_is_noticed(tag, scene, holders):
    whole = functools.cache(lambda name: repr(scenes.resumed(scene(name))))

    def is_noticed(field, name):
        expected = whole(name)
        try:
            zeroing = changing(field, lambda fields, key: fields.update({key: trees.zeroed(fields[key])}))
            return repr(scenes.resumed(scene(name), zeroing)) != expected
        except (CannotResume, RunError):
            return True

    fields = [it for it in declared()[tag] if holders[it] is not None and it not in IDLE]
    assert [field for field in fields if not any(is_noticed(field, name) for name in holders[field])] == []


def test_every_idle_field_is_declared():
    assert set(IDLE) <= {field for fields in declared().values() for field in fields}


@pytest.mark.slow
@every_flow
def test_a_field_that_is_missing_or_misshapen_is_refused(name, scene, tmp_path):
    values = {field: fields[key] for field, fields, key in trees.fields_in(trees.newest(scene(name))[2])}
    changes = [(field, dict.pop) for field in values]
    for field, value in values.items():
        changes += [(field, lambda fields, key, it=it: fields.update({key: it})) for it in trees.misshapen(value)]
    draws = np.random.default_rng(zlib.crc32(name.encode()))
    for at in draws.permutation(len(changes))[: sized(10, None)]:
        changing(*changes[at])(copy := shutil.copytree(scene(name), tmp_path / str(at)))
        with pytest.raises(CannotResume):
            scenes.story_of(copy).run(crashes_at=0)
            pytest.fail(f"{changes[at][0]} was accepted")


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("NUMBA_BOUNDSCHECK"), reason="it needs NUMBA_BOUNDSCHECK=1, as .ci/run sets")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@every_flow
def test_garbled_values_are_refused_or_harmless(name, scene):
    """Another count or mean is as valid as the true one. Only the checksum, which is made anew here, refuses that.

    Such a state may lead to one of the box's own errors later, but never to an internal one.
    """
    tree = trees.newest(scene(name))[2]
    fields = sorted({field for field, fields, key in trees.fields_in(tree["box"]) if not trees.has_parts(fields[key])})
    draws, faults = np.random.default_rng(zlib.crc32(name.encode())), []
    for field in draws.permutation(fields * 3)[: sized(15, None)]:
        garbling = changing(field, lambda fields, key: fields.update({key: trees.garbled(fields[key], draws)}))
        try:
            scenes.resumed(scene(name), garbling)
        except CannotResume:
            pass
        except Exception as error:
            if not isinstance(error, RunError) or re.search("internal error|out of memory", str(error)):
                faults.append(f"{field}: {error!r:.200}")
    assert faults == []
