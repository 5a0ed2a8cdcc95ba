"""Kill the example flows at random moments, resume them, and compare their outputs with an unbroken run's.

    python scripts/crashes.py [--kills 50] [--cluster local:2] [EXAMPLE ...]

Each example gets a writer on every output, and its sources a fixed number of rows. A union by arrival, which differs
between any two runs, goes by row instead. Every other kill waits until a checkpoint is half written.
"""

import argparse
import itertools
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil

from workbench import documents, examples
from workbench.catalog import catalog_of
from workbench.core.box.source import Source
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow import BoxSpec, Terms
from workbench.core.flow.flow_file import save_flow

ROWS, SECONDS = 20_000, 2.0
FORMATS = ("csv", "jsonl", "sqlite", "parquet", "tsv", "arff")
PACING = ("rate", "load", "burst", "seconds", "speed", "can_wait")


def with_writers(example, folder, rows=ROWS, seconds=SECONDS):
    """The path of a copy of the example that takes about so long, and writes all but a model after each row."""
    flow = documents.load(examples.locate(example))
    catalog, formats = catalog_of(flow), itertools.cycle(FORMATS)
    flow = replace(flow.moved_to(folder, catalog), terms=Terms(k=flow.terms.k))
    for name, spec in flow.boxes.items():
        if issubclass(kind := catalog[spec.run], Source) and "rate" in kind.params_model.model_fields:
            using = {key: value for key, value in spec.using.items() if key not in PACING}
            total = min(rows, (using.get("rows") or 10**9) // 4) if "rows" in kind.params_model.model_fields else 1000
            using |= {"rate": total / seconds} | ({"rows": total} if "rows" in kind.params_model.model_fields else {})
            flow = flow.with_box(name, replace(spec, using=using))
        elif spec.using.get("order") == "arrival":
            flow = flow.with_box(name, replace(spec, using={**spec.using, "order": "row"}))
    plan = compile_flow(flow, catalog).checked()
    for name, spec in flow.boxes.items():
        for port in catalog[spec.run].outputs:
            is_per_row = (spec.run, port.name) == ("naive_bayes", "model") and "slide" not in spec.using
            if not is_per_row and (name not in plan.boxes or port.name in plan.boxes[name].streams):
                using = {"path": f"out/{name}-{port.name}.{next(formats)}"}
                flow = flow.with_box(f"{name} {port.name} out", BoxSpec("write_file", f"{name}.{port.name}", using))
    folder.mkdir(parents=True, exist_ok=True)
    save_flow(flow, folder / "flow.json")
    return folder / "flow.json"


def outputs(folder):
    """The bytes of every file, hidden ones too. A database counts by its rows."""

    def contents(path):
        if path.suffix != ".sqlite":
            return path.read_bytes()
        with closing(sqlite3.connect(path)) as database:
            return list(database.iterdump())

    return {path.name: contents(path) for path in (folder / "out").iterdir()}


def command(flow, *options):
    return [sys.executable, "-m", "workbench", "run", str(flow), *map(str, options)]


def run(flow, *options):
    done = subprocess.run(command(flow, *options), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


def kill(flow, options, after, *, in_checkpoint):
    """SIGKILL, so many seconds after its first checkpoint. Returns whether it was running, and one was half written."""
    folder = flow.parent / "saved"

    def names():
        return os.listdir(folder) if folder.exists() else []  # noqa: PTH208

    before = set(names())
    process = subprocess.Popen(command(flow, *options), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and not any(name.endswith(".checkpoint") for name in set(names()) - before):
        time.sleep(0.005)
    time.sleep(after)
    while in_checkpoint and process.poll() is None and not any(name.endswith(".part") for name in names()):
        pass
    was_running = process.poll() is None
    family = psutil.Process(process.pid).children(recursive=True) if was_running and "--cluster" in options else []
    for each in (process, *family):
        each.kill()
    process.wait()
    return was_running, any(name.endswith(".part") for name in names())


def trial(example, folder, kills, chance, cluster=(), **sizes):
    """Returns the names of the outputs that differ, how many kills hit, and how many of those hit a checkpoint."""
    run(with_writers(example, folder / "whole", **sizes | {"seconds": 0.001}))
    flow = with_writers(example, folder / "broken", **sizes)
    options = ("--checkpoint", flow.parent / "saved", "--checkpoint-every", "0.1", *cluster)
    seconds = sizes.get("seconds", SECONDS)
    hits = [
        kill(flow, options, chance.uniform(0, 1.3 * seconds / kills), in_checkpoint=bool(number % 2))
        for number in range(kills)
    ]
    run(flow, *options)
    whole, broken = outputs(folder / "whole"), outputs(folder / "broken")
    differing = sorted(name for name in whole.keys() | broken.keys() if whole.get(name) != broken.get(name))
    return differing, sum(hit for hit, _ in hits), sum(torn for _, torn in hits)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", nargs="*", default=list(examples.examples()))
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--cluster")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, cluster = random.Random(options.seed), ("--cluster", options.cluster) if options.cluster else ()
    each, killed, torn, is_sound = -(-options.kills // len(options.examples)), 0, 0, True
    for example in itertools.cycle(options.examples):
        with tempfile.TemporaryDirectory() as folder:
            differing, hits, in_checkpoints = trial(example, Path(folder), each, chance, cluster)
        killed, torn, is_sound = killed + hits, torn + in_checkpoints, is_sound and not differing
        print(
            f"{example}: {hits} kills, {'DIFFERENT: ' + ', '.join(differing) if differing else 'the same'}", flush=True
        )
        if killed >= options.kills:
            break
    print(f"{killed} kills, {torn} of them in the middle of a checkpoint.")
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
