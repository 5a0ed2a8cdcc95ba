import contextlib
import io
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.cases.flows import on_table
from tests.checkpoints import scenes, trees
from tests.checkpoints.test_declared import changing, undeclared
from tests.harness import box, plan_of
from tests.plugins.test_boxes import ROWS, Members, RunningTotal, extra
from tests.plugins.test_classifiers import Counting
from workbench import Aggregate, Transform
from workbench.catalog import CATALOG
from workbench.conformance import checks
from workbench.core.base.errors import RunError
from workbench.core.checkpoints.store import CannotResume
from workbench.plugins import discovery


@dataclass
class Seen:
    kinds: set


class Firsts(Transform):
    def start(self):
        self.seen = Seen(set())

    def keep(self, rows):
        return [kind not in self.seen.kinds and not self.seen.kinds.add(kind) for kind in rows["kind"].to_pylist()]


class Writing(Transform):
    def start(self):
        self.file = io.StringIO()

    def keep(self, rows):
        return [True] * len(rows)


class Alternate(Transform):
    def start(self):
        self.rows = 0

    def keep(self, rows):
        self.rows += len(rows)
        return [row % 2 == 0 for row in range(self.rows - len(rows), self.rows)]


class Highest(Aggregate):
    gives = {"y": float}  # noqa: RUF012

    def summarise(self, rows):
        return {"y": max(rows["y"].to_pylist())}


def check(kind, folder):
    (name,) = known = extra(kind)
    boxes = {"rows": ROWS, "it": box(name, "rows")}
    checks.resuming_changes_nothing(checks.Subject(lambda *_: plan_of(boxes, folder=folder, extra=known), "it"))


@pytest.mark.parametrize("kind", [RunningTotal, Members, Firsts])
def test_a_plug_in_resumes_with_no_code_for_it(kind, tmp_path):
    check(kind, tmp_path)


def test_one_that_holds_more_than_data_is_named(tmp_path):
    with pytest.raises(RunError, match=r"it: cannot be saved in a checkpoint, because file holds a _io.StringIO"):
        check(Writing, tmp_path)


@pytest.fixture
def released(plugins, tmp_path):
    """Scenes that the first release recorded, with their plug-ins installed."""
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / "plugins_v1.zip", tmp_path)
    discovery.install(discovery.discover([plugins]))
    return tmp_path


@pytest.mark.parametrize("scene", ["transform", "aggregate"])
def test_a_released_checkpoint_of_a_plug_in_resumes_as_it_did(scene, released):
    assert scenes.resumed(released / scene) == json.loads((released / scene / "resumed.json").read_text())


@pytest.mark.parametrize(
    "kind",
    [box("alternate", "rows"), box("highest", "rows", window=40, slide=25), box("counting", "rows")],
    ids=lambda it: it["run"],
)
def test_every_field_of_a_plug_in_is_restored_and_matters(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(CATALOG, "added", extra(Alternate, Highest, Counting))
    scene = scenes.lay_out(on_table(("it", kind)), tmp_path / "it")
    assert undeclared(scene, monkeypatch) == []
    expected, found = scenes.resumed(scene), trees.fields_in(trees.newest(scene)[2])
    own = [name for name, fields, key in found if name.startswith("plug-in") and not trees.is_zero(fields[key])]
    assert len(own) >= 3
    for field in own:
        zeroing = changing(field, lambda fields, key: fields.update({key: trees.zeroed(fields[key])}))
        with contextlib.suppress(CannotResume):
            assert scenes.resumed(scene, zeroing) != expected, field
