"""Real Dask workers, each in a process of its own, on loopback."""

import json
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from scripts.crashes import outputs
from tests.harness import box, failing
from tests.streams.test_feeds import free_port
from workbench.catalog import CATALOG
from workbench.core.checkpoints.checkpointer import Checkpoints
from workbench.core.checkpoints.earlier_defaults import as_in
from workbench.core.flow.flow import Terms
from workbench.core.flow.flow_file import from_json
from workbench.core.run.snapshot import Phase, State
from workbench.distributed import new_run

distributed = pytest.importorskip("distributed")


@pytest.fixture(autouse=True)
def no_leaked_threads():
    """Dask keeps some for the life of the process."""


class Cluster:
    def __init__(self, folder):
        self.address, self.workers = f"tcp://127.0.0.1:{(port := free_port())}", {}
        self._quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
        self.scheduler = self._start("scheduler", "--port", str(port))

    def has(self, *names):
        for name in (name for name in names if name not in self.workers):
            self.workers[name] = self._start("worker", self.address, "--name", name, "--no-nanny", "--nthreads", "1")
        with distributed.Client(self.address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(len(names), 60)

    def kill(self, name):
        self.workers[name].kill()
        self.workers.pop(name).wait()

    def _start(self, *arguments):
        loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        return subprocess.Popen([sys.executable, "-m", "dask", *arguments, *loopback], **self._quiet)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("dask"))
    try:
        cluster.has("east", "west")
        yield cluster
    finally:
        for process in (*cluster.workers.values(), cluster.scheduler):
            process.kill()
            process.wait()


def flow_of(boxes, folder):
    folder.mkdir(exist_ok=True)
    return from_json({"mmdl": 1, "boxes": boxes}, folder)


def written(*names):
    return {f"{name} out": box("write_file", name, path=f"out/{name}.csv") for name in names}


def until(run, condition):
    gives_up_at = time.monotonic() + 120
    while not condition(snapshot := run.snapshot):
        assert not snapshot.state.is_over and time.monotonic() < gives_up_at, snapshot.problems
        time.sleep(0.01)
    return snapshot


@contextmanager
def started(flow, cluster, **options):
    (run := new_run(flow, CATALOG, cluster.address, **options)).start()
    try:
        until(run, lambda it: it.boxes)
        yield run
    finally:
        run.stop()
        run.join()


@pytest.mark.slow
@pytest.mark.parametrize("takes_edits", [False, True])
def test_the_columns_that_are_needed_reach_another_worker(cluster, tmp_path, takes_edits):
    (tmp_path / "in.csv").write_text("id,note,n\n" + "".join(f"{at},remark {at},{at % 7}\n" for at in range(700)))
    boxes = {side: box("read_file", path="../in.csv", worker=side) for side in ("east", "west")}
    boxes |= {"both": box("union", ["east", "west"]), "sum": box("aggregate", "both", columns="n", measures="sum")}
    flow = flow_of(boxes | written("sum"), tmp_path / "there")
    new_run(flow, CATALOG, cluster.address, takes_edits=takes_edits).execute()
    assert (tmp_path / "there/out/sum.csv").read_text().splitlines()[1].startswith("4200,")


@pytest.mark.slow
def test_a_file_is_sorted_and_joined_whole_on_another_worker(cluster, tmp_path):
    lines = "".join(f"{at},2025-03-{1 + at * 7 % 10:02}\n" for at in range(3000))
    boxes = {
        "east": box("read_file", path="../in.csv", worker="east"),
        "west": box("read_file", path="../in.csv", worker="west"),
        "pairs": box("join", {"left": "east", "right": "west"}),
        "days": box("aggregate", "pairs", window="1 day", measures="count"),
        **written("days"),
    }
    (tmp_path / "in.csv").write_text("id,day\n" + lines)
    saved = Checkpoints(tmp_path / "saved")
    new_run(flow_of(boxes, tmp_path / "there"), CATALOG, cluster.address, checkpoints=saved).execute()
    assert [line.split(",")[0] for line in (tmp_path / "there/out/days.csv").read_text().splitlines()[1:]] == [
        "300"
    ] * 10


@pytest.mark.slow
def test_members_and_counting_are_shared_with_an_idle_worker_and_change_nothing(cluster, tmp_path, monkeypatch):
    from workbench.distributed.attempt import Attempt

    def helping(attempt, gives_up):
        attempt.spare_workers = ("west",)

    boxes = {
        "rows": box("generate_classes", rows=40_000, worker="east"),
        "forest": box("adaptive_forest", "rows", members=4, save="out/forest.zip"),
        "bag": box("bagging", "rows", mode="online", members=4, learner="hoeffding_tree"),
        "baskets": box("generate_baskets", rows=30_000, worker="east"),
        "sets": box("itemsets", "baskets", support=0.004, slide=10_000),
        **written("forest", "bag", "sets"),
    }
    monkeypatch.setattr("workbench.distributed.coordinator._FIRST_BALANCE", 0.0)
    monkeypatch.setattr("workbench.distributed.attempt._GUESSED_CROSSING", 1000.0)
    monkeypatch.setattr(Attempt, "balance", helping)
    new_run(flow_of(boxes, tmp_path / "here"), CATALOG, None).execute()
    before = cpu_seconds(cluster, "west")
    last = new_run(flow_of(boxes, tmp_path), CATALOG, cluster.address, batch_rows=5000).execute()
    assert last.state is State.DONE and {it.worker for it in last.boxes.values()} == {"east"}
    found, expected = (
        {name: it for name, it in outputs(each).items() if "zip" not in name} for each in (tmp_path, tmp_path / "here")
    )
    assert found == expected and (tmp_path / "out/forest.zip").exists()
    assert cpu_seconds(cluster, "west") - before > 0.1


@pytest.mark.slow
def test_keys_are_shared_out_and_evicted_as_on_one_machine(cluster, tmp_path, monkeypatch):
    from workbench.distributed.attempt import Attempt

    def helping(attempt, gives_up):
        attempt.spare_workers = ("west",)

    (tmp_path / "here").mkdir()
    for folder in (tmp_path, tmp_path / "here"):
        (folder / "in.csv").write_text(
            "unit,x\n" + "".join(f"u{at // 300 + at % 5},{at * at % 97 / 7}\n" for at in range(3000))
        )
    boxes = {
        "rows": box("read_file", path="in.csv", rate=1000, worker="east"),
        "groups": box("stream_kmeans", "rows", clusters=2, slide=20, by=["unit"], key_memory="9MB"),
        **written("groups"),
    }
    monkeypatch.setattr("workbench.distributed.coordinator._FIRST_BALANCE", 0.0)
    monkeypatch.setattr("workbench.distributed.attempt._GUESSED_CROSSING", 1000.0)
    monkeypatch.setattr(Attempt, "balance", helping)
    here = new_run(flow_of(boxes, tmp_path / "here"), CATALOG, None).execute()
    before, options = cpu_seconds(cluster, "west"), {"checkpoints": Checkpoints(tmp_path / "saved", 1.0)}
    with started(flow_of(boxes, tmp_path), cluster, **options) as run:
        run.watch("groups")
        until(run, lambda it: it.views.get("groups") and it.boxes["groups"].rows_in > 1000)
    assert run.snapshot.state is State.STOPPED, run.snapshot.problems
    last = new_run(flow_of(boxes, tmp_path), CATALOG, cluster.address, **options).execute()
    assert last.state is State.DONE and {it.worker for it in last.boxes.values()} == {"east"}
    assert outputs(tmp_path) == outputs(tmp_path / "here")
    assert last.boxes["groups"].summary == here.boxes["groups"].summary
    assert "dropped" in str(last.boxes["groups"].notes)
    assert cpu_seconds(cluster, "west") - before > 0.3


def cpu_seconds(cluster, name):
    import psutil

    return psutil.Process(cluster.workers[name].pid).cpu_times().user


def test_k_edits_pause_and_views_work_across_workers(cluster, tmp_path):
    boxes = {
        "rows": box("generate_classes", rows=None, rate=5000, worker="east"),
        "some": box("compute", "rows", column="step", formula="1"),
        "bayes": box("naive_bayes", "rows"),
        "score": box("evaluate", "bayes", slide=100),
        "out": box("write_file", "some", path="out.csv", worker="west"),
        "all": box("write_file", "rows", path="all.csv", worker="west"),
    }
    with started(flow_of(boxes, tmp_path), cluster, kept_rows=100, forecasts=True) as run:
        run.watch("score")
        run.steer(Terms(k=40))
        shown = until(run, lambda it: it.k == 40 and it.views.get("score") and it.scores and it.response_ms["mean"])
        assert (shown.boxes["rows"].worker, shown.boxes["out"].worker) == ("east", "west")
        run.edit(flow_of(boxes | {"bayes": box("naive_bayes", "nothing")}, tmp_path))
        assert 'no box named "nothing"' in str(until(run, lambda it: it.edits == 1).refusal[0])
        boxes |= {
            "some": box("compute", "rows", column="step", formula="2"),
            "bayes": box("naive_bayes", "rows", window=9),
        }
        run.edit(flow_of(boxes | {"sums": box("aggregate", "some", slide=100)}, tmp_path))
        shown = until(run, lambda it: it.edits == 2 and it.boxes["sums"].rows_out and it.boxes["bayes"].rows_in > 500)
        assert not shown.refusal and shown.boxes["bayes"].rows_in < shown.rows
        run.pause(True)
        until(run, lambda it: it.state is State.PAUSED)
        assert run.in_full().views.keys() == shown.boxes.keys()
    assert run.snapshot.state is State.STOPPED and not run.snapshot.problems
    steps, everything = ((tmp_path / name).read_text().splitlines()[1:] for name in ("out.csv", "all.csv"))
    rests = [line.replace("1,", "", 1) if line[0] == "1" else line.replace("2,", "", 1) for line in steps]
    assert rests[: len(everything)] == everything[: len(rests)] and {line[0] for line in steps} == {"1", "2"}


def test_a_failure_on_one_worker_halts_its_branch_on_the_other_and_a_missing_worker_is_named(cluster, tmp_path):
    boxes = {
        "rows": box("generate_classes", rows=3000, worker="east"),
        "bad": failing("rows"),
        "lost": box("write_file", "bad", worker="west"),
        "sound": box("write_file", "rows", worker="west"),
    }
    last = new_run(flow_of(boxes, tmp_path), CATALOG, cluster.address).execute()
    assert [it.phase for it in last.boxes.values()].count(Phase.DONE) == 2 and last.boxes["lost"].phase is Phase.HALTED
    assert [it.box for it in last.problems] == ["bad"] and sorted(it.name for it in tmp_path.iterdir()) == ["sound.csv"]
    last = new_run(flow_of({"rows": box("generate_sea", worker="wset")}, tmp_path), CATALOG, cluster.address).execute()
    assert str(last.problems[0]) == 'rows: the cluster has no worker "wset"; did you mean "west"?'


def test_a_cluster_resumes_a_run_that_the_first_release_stopped_on_a_cluster(cluster, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures" / "cluster_run_v1.zip") as archive:
        archive.extractall(tmp_path)
    boxes = json.loads((tmp_path / "flow.json").read_text())["boxes"]
    new_run(as_in(1, flow_of(boxes, tmp_path / "here"), CATALOG), CATALOG, None).execute()
    assert outputs(tmp_path) != outputs(tmp_path / "here")
    checkpoints = Checkpoints(tmp_path / "saved")
    last = new_run(flow_of(boxes, tmp_path), CATALOG, cluster.address, checkpoints=checkpoints).execute()
    assert last.state is State.DONE and last.remarks[0].startswith("Resumed after 1,"), last.problems
    assert outputs(tmp_path) == outputs(tmp_path / "here")


def test_a_finished_last_line_and_a_fresh_start_double_no_appended_row(cluster, tmp_path):
    boxes = {"in": box("read_file", path="in.csv"), "out": box("write_file", "in", append=True)}
    for last, afresh in (("5,6", False), ("5,60\n", False), ("5,60\n", True)):
        (tmp_path / "in.csv").write_text(f"a,b\n1,20\n3,40\n{last}")
        checkpoints = Checkpoints(tmp_path / "saved", afresh=afresh)
        new_run(flow_of(boxes, tmp_path), CATALOG, cluster.address, checkpoints=checkpoints).execute()
        assert (tmp_path / "out.csv").read_text().split() == ["a,b", "1,20", "3,40", last.strip()]


@pytest.mark.slow
def test_outputs_are_the_local_ones_after_moves_a_stop_and_the_death_of_a_worker(cluster, tmp_path, monkeypatch):
    def boxes(**pace):
        return {
            "rows": box("generate_classes", rows=30_000, **pace),
            "more": box("generate_classes", rows=20_000, seed=2, **pace),
            "both": box("union", ["rows", "more"]),
            "bayes": box("naive_bayes", "both"),
            "score": box("evaluate", "bayes"),
            "groups": box("clustream", "more", clusters=5, fit="stream"),
            "table": box("write_file", "groups", path="out/groups.sqlite"),
            **written("bayes", "score"),
        }

    def restless(plan, workers, fixed, costs):
        moves.append(len(moves))
        return {
            name: fixed.get(name, workers[(at + len(moves)) % len(workers)]) for at, name in enumerate(plan.flow.boxes)
        }

    moves, options = [], {"checkpoints": Checkpoints(tmp_path / "saved", 0.2)}
    monkeypatch.setattr("workbench.distributed.placement.place", restless)
    monkeypatch.setattr("workbench.distributed.attempt._WORTH_A_MOVE", 1000)
    new_run(flow_of(boxes(), tmp_path / "here"), CATALOG, None).execute()
    with started(flow_of(boxes(rate=5000), tmp_path), cluster, **options) as run:
        first = run.snapshot.boxes["bayes"].worker
        until(run, lambda it: it.boxes["bayes"].worker != first and it.rows > 10_000)
    with started(flow_of(boxes(rate=5000), tmp_path), cluster, **options) as run:
        cluster.kill(until(run, lambda it: it.rows > 25_000).boxes["score out"].worker)
        last = until(run, lambda it: it.state.is_over)
    assert last.state is State.DONE and {it.worker for it in last.boxes.values()} == set(cluster.workers)
    assert "Resumed after" in last.remarks[0] and "was lost, so the run went back to its checkpoint" in last.remarks[1]
    assert outputs(tmp_path) == outputs(tmp_path / "here")
