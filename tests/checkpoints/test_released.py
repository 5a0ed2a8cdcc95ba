"""Checkpoints that a release saved still resume. To make the fixture of a new format version:

python -m tests.checkpoints.test_released
"""

import json
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.cases import CASES
from tests.harness import plan_of, run
from tests.test_conformance import written
from workbench.conformance.crashes import Story
from workbench.core.box.roles import WritesFiles, as_role
from workbench.core.checkpoints.store import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS = 333


def make(path):
    """Each case's folder after a crash, and how many rows each output had given by the checkpoint."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        for name, case in CASES.items():
            with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
                folder, boxes = Path(one), case(ROWS, Path(one))
                if boxes["it"]["run"] == "river":
                    continue
                rows = run(case(ROWS, Path(other)), folder=Path(other)).engine.rows
                story = Story(lambda boxes=boxes, folder=folder: plan_of(boxes, folder=folder), folder / "saved")
                story.run(batch_rows=20, saves_at=0.6 * rows, crashes_at=0.8 * rows)
                resumed = story.run(batch_rows=20, crashes_at=0)
                given = {it.name: len(resumed[it.name]) for it in resumed.box("it").streams.values()}
                archive.writestr(f"{name}/given.json", json.dumps(given))
                for file in sorted(it for it in folder.rglob("*") if it.is_file()):
                    archive.write(file, f"{name}/{file.relative_to(folder).as_posix()}")


def released():
    for path in sorted(FIXTURES.glob("checkpoints_v*.zip")):
        with zipfile.ZipFile(path) as archive:
            names = [it.removesuffix("/given.json") for it in archive.namelist() if it.endswith("/given.json")]
        yield from (pytest.param(path, name, id=f"{path.stem} {name}") for name in names)


def roughly(rows):
    """Another processor may round differently."""
    return [
        {key: pytest.approx(it, nan_ok=True) if isinstance(it, float) else it for key, it in row.items()}
        for row in rows
    ]


@pytest.mark.parametrize(("path", "name"), list(released()))
def test_a_released_checkpoint_goes_on_as_an_unbroken_run_would(path, name, tmp_path):
    (whole := tmp_path / "whole").mkdir()
    (folder := tmp_path / name).mkdir(parents=True)
    expected, boxes = run(CASES[name](ROWS, whole), folder=whole), CASES[name](ROWS, folder)
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path, [it for it in archive.namelist() if it.startswith(f"{name}/")])
    story = Story(lambda: plan_of(boxes, folder=folder), folder / "saved")
    assert story.run(crashes_at=0).engine.rows > 0, "it started afresh"
    found = story.run()
    for stream, given in json.loads((folder / "given.json").read_text()).items():
        assert found[stream].to_pylist() == roughly(expected[stream][given:].to_pylist())
    files, whole_files = (as_role(it.box("it"), WritesFiles).writes for it in (found, expected))
    assert list(map(written, files)) == list(map(written, whole_files))


def test_this_format_version_has_its_fixture():
    assert (FIXTURES / f"checkpoints_v{FORMAT_VERSION}.zip").exists()


if __name__ == "__main__":
    make(FIXTURES / f"checkpoints_v{FORMAT_VERSION}.zip")
