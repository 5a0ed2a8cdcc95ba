"""A scene is a folder with a flow, its inputs, the checkpoint that a crash left, and what a resume from that gave.

This file needs nothing that a release lacks, so a release can record scenes. From the root of its checkout:

    PYTHONPATH=. python PATH/TO/scenes.py SCENE...
"""

import json
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from tests.harness import plan_of
from workbench.catalog import catalog_of
from workbench.conformance.crashes import Story

ROWS = 333


def lay_out(flow, folder):
    folder.mkdir(parents=True)
    boxes = flow(ROWS, folder)
    for name, table in boxes.items():
        if isinstance(table, pa.Table):
            with pa.ipc.new_file(folder / f"{name}.given", table.schema) as file:
                file.write(table)
    statements = {name: None if isinstance(it, pa.Table) else it for name, it in boxes.items()}
    (folder / "boxes.json").write_text(json.dumps(statements))
    return folder


def boxes_of(folder):
    statements = json.loads((folder / "boxes.json").read_text())
    return {
        name: it or pa.ipc.open_file((folder / f"{name}.given").read_bytes()).read_all()
        for name, it in statements.items()
    }


def story_of(folder):
    boxes = boxes_of(folder)
    definitions = {name: boxes.pop(name) for name in ("aggregates", "model_types") if name in boxes}
    own = catalog_of(plan_of({}, folder=folder, **definitions).flow) if definitions else None
    return Story(lambda: plan_of(boxes, folder=folder, extra=own, **definitions), folder / "saved")


def crash(folder):
    with tempfile.TemporaryDirectory() as other:
        rows = story_of(shutil.copytree(folder, Path(other, "copy"))).run().engine.rows
    story_of(folder).run(batch_rows=20, saves_at=0.6 * rows, crashes_at=0.8 * rows)
    return folder


def resumed(folder, before=lambda copy: None):
    """All that can be seen of the box "it" once it is restored, and at the end. It works on a copy of the scene."""
    with tempfile.TemporaryDirectory() as other:
        before(copy := shutil.copytree(folder, Path(other, "copy")))
        restored = story_of(copy).run(crashes_at=0)
        assert restored.engine.rows > 0, "it started afresh"
        seen = {"shown at once": shown(restored.box("it"))}
        box = (ended := story_of(copy).run(batch_rows=50)).box("it")
        seen |= {"shown at the end": shown(box), "files": [written(it) for it in targets_of(box)]}
        for port, stream in box.streams.items():
            batches = ended.batches[stream.name]
            seen[f"rows of {port}"] = ended[stream.name].to_pylist()
            seen[f"positions of {port}"] = [at for batch in batches for at in batch.position.tolist()]
            seen[f"windows of {port}"] = ended.windows(stream.name)
        return json.loads(json.dumps(seen, default=str).replace(str(copy), "."))


def shown(box):
    views = {}
    for view in box.views():
        if getattr(view, "keys_are", "") == "model":  # the first release had a view for each
            models = zip(view.rows["model"].to_pylist(), view.views, strict=True)
            views |= {f"{view.title}: {model}": own.table().to_pylist() for model, own in models}
        else:
            views[view.title] = view.table().to_pylist()
    for alert in views.get("Alerts", ()):
        del alert["time"]  # by the wall clock
    return {"summary": box.summary(), "notes": box.notes, "rejected": box.rejected, "views": views}


def targets_of(box):
    """The first of some rolled files stands for its folder."""
    return [it.parent if "-part000001" in it.name else it for it in getattr(box, "writes", ())]


def written(path):
    """Without what depends on the moment of writing: when an alert was sent, and where a history began a file."""
    if (path / "archive").is_dir():
        return sorted((row for it in path.glob("archive/*") for row in written(it)), key=lambda row: row["row"])
    if path.is_dir():
        return {it.name: written(it) for it in sorted(path.iterdir()) if not it.name.startswith(".")}
    if not path.exists():
        return None
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        return list(openpyxl.load_workbook(path).active.values)
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database:
            return list(database.iterdump())
    return re.sub(r"(?m)^20\d\d-.*?,", "", path.read_bytes().decode("latin-1"))


def record(folder):
    (folder / "resumed.json").write_text(json.dumps(resumed(crash(folder))))


if __name__ == "__main__":
    for each in sys.argv[1:]:
        record(Path(each).resolve())
