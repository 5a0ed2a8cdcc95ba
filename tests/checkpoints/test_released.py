"""Checkpoints that a release saved still resume, to what that release gave. To record a new format version's scenes:

python -m tests.checkpoints.test_released ARCHIVE [CHECKOUT]

CHECKOUT has the code that is to record them, by default this.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.checkpoints import scenes
from tests.checkpoints.flows import FLOWS, picked
from workbench.core.checkpoints.store import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"

REWORDED = {"swim": ["summary"], "rules": ["summary"], "join": ["summary"], "leader": ["notes"], "cusum": ["notes"]}
"""By type of box: which of its "summary", "notes" and "views" now say things otherwise than they did when recorded."""
NEW_VIEWS = {"sql": ["So far"]}
"""By type of box: the titles of views that it had not when recorded."""
NEW_CURVES = (": least", ": greatest")
"""The endings of the names of curves that no view had when recorded."""
ADDED_VIEWS = ("Network", "Descriptions", "Differences")
"""The titles of views that boxes of rules, of clusters and of contrasts have gained beside their recorded ones."""


def record(path, checkout=FIXTURES.parents[1]):
    with tempfile.TemporaryDirectory() as folder:
        laid_out = [scenes.lay_out(flow, Path(folder, str(at))) for at, flow in enumerate(FLOWS.values())]
        command = [sys.executable, "-P", scenes.__file__, *laid_out]
        subprocess.run(command, cwd=checkout, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True)
        Path(path).with_suffix("").with_suffix(".json").write_text(json.dumps(list(FLOWS), indent=0) + "\n")
        with tarfile.open(path, "x:xz", preset=9) as archive:
            for scene in laid_out:
                archive.add(scene, scene.name)


def recorded():
    """Each archive has a list of its scenes' names beside it."""
    return {
        f"{path.stem} {name}": (path.with_suffix(".tar.xz"), str(at))
        for path in sorted(FIXTURES.glob("checkpoints_v*_scenes.json"))
        for at, name in enumerate(json.loads(path.read_text()))
    }


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")

    def unpacked(name):
        archive, number = RECORDED[name]
        if not (root / archive.name).exists():
            shutil.unpack_archive(archive, root / archive.name, filter="data")
        return root / archive.name / number

    return unpacked


def roughly(seen):
    """Another processor may round differently."""
    if isinstance(seen, dict):
        return {key: roughly(it) for key, it in seen.items()}
    if isinstance(seen, list):
        return list(map(roughly, seen))
    return pytest.approx(seen, nan_ok=True) if isinstance(seen, float) else seen


def assert_resumes_as_recorded(scene, before=lambda copy: None):
    found, expected = scenes.resumed(scene, before), json.loads((scene / "resumed.json").read_text())
    for seen in (found, expected):
        for what in REWORDED.get(scenes.boxes_of(scene)["it"]["run"], ()):
            del seen["shown at once"][what], seen["shown at the end"][what]
    for title in NEW_VIEWS.get(scenes.boxes_of(scene)["it"]["run"], ()):
        found["shown at once"]["views"].pop(title, None)
    for rows in (
        rows for when in ("shown at once", "shown at the end") for rows in found[when].get("views", {}).values()
    ):
        rows[:] = [row for row in rows if not str(row.get("curve")).endswith(NEW_CURVES)]
    for title in ADDED_VIEWS:
        for when in ("shown at once", "shown at the end"):
            found[when].get("views", {}).pop(title, None)
    for what in expected:
        assert repr(found[what]) == repr(expected[what]) or found[what] == roughly(expected[what]), what


def marks_of(name):
    """The quick tests have the scenes that need a migration, but for one that mines for long."""
    return () if name.startswith("checkpoints_v1") and "from scratch" not in name else pytest.mark.slow


RECORDED = recorded()
with zipfile.ZipFile(FIXTURES / "checkpoints_v1.zip") as _archive:
    ZIPPED = [it.removesuffix("/given.json") for it in _archive.namelist() if it.endswith("/given.json")]


@pytest.mark.parametrize("name", [pytest.param(it, marks=marks_of(it)) for it in picked(RECORDED)])
def test_a_released_checkpoint_goes_on_as_it_did_in_its_release(name, scene):
    assert_resumes_as_recorded(scene(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", picked(ZIPPED))
def test_the_checkpoints_that_came_with_the_first_release_go_on_likewise(name, scene, tmp_path):
    """They were stopped at the same points as the scenes of the same names."""

    def swap(copy):
        shutil.rmtree(copy / "saved")
        with zipfile.ZipFile(FIXTURES / "checkpoints_v1.zip") as archive:
            archive.extractall(tmp_path, [it for it in archive.namelist() if it.startswith(f"{name}/")])
        shutil.copytree(tmp_path / name, copy, dirs_exist_ok=True)

    assert_resumes_as_recorded(scene(f"checkpoints_v1_scenes {name}"), swap)


def test_this_format_version_has_its_fixture():
    assert (FIXTURES / f"checkpoints_v{FORMAT_VERSION}_scenes.tar.xz").exists()


if __name__ == "__main__":
    record(*sys.argv[1:])
