import gzip
import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix

from tests.cases.flows import table
from tests.harness import Clock, Sink, baskets, box, drive, plan_of, run, slow_sink
from workbench.core.engine.engine import Engine
from workbench.core.flow.flow import Arrow
from workbench.core.rows.batch import Stream, numbered
from workbench.core.run import charts
from workbench.core.run import recent as recent_module
from workbench.core.run.monitor import Monitor
from workbench.core.run.recent import EVERY_ROW, RecentRows
from workbench.core.run.snapshot import State
from workbench.sharing.tables import save_table
from workbench.streams.reading.splitting import text


def snapshots(boxes, clock, *, folder=None, extra=None, check=lambda engine, snapshot: None, **options):
    """One after every step, and one at the end."""
    engine, seen = Engine(plan_of(boxes, folder=folder, extra=extra), clock=clock, **options), []
    monitor = Monitor(engine, 100)

    def look():
        seen.append(monitor.snapshot(State.RUNNING, []))
        check(engine, seen[-1])

    drive(engine, clock, look)
    return seen, monitor.snapshot(State.DONE, list(boxes))


def test_rates_shares_and_queues_are_those_of_a_flow_with_known_costs():
    clock = Clock()
    boxes = {"g": box("generate_blobs", rows=100_000, rate=10_000), "half": box("sample", "g", fraction=0.5)}
    boxes |= {"slow": box("slow", "half")}
    seen, last = snapshots(boxes, clock, extra=slow_sink(clock, 1e-4), batch_rows=100)
    now = next(snapshot for snapshot in seen if snapshot.seconds > 6)
    source, slow = now.boxes["g"], now.boxes["slow"]
    assert (source.rate, slow.rate, slow.busy) == pytest.approx((10_000, 5000, 0.5), rel=0.03)
    assert (source.progress, source.seconds_left) == pytest.approx((0.6, 4), rel=0.01)
    assert (now.bottleneck, slow.phase, slow.progress) == ("slow", "running", None)
    assert {status.phase for status in last.boxes.values()} == {"done"}
    operators = charts.operators(last).rows.to_pylist()
    assert (operators[1]["selectivity"], operators[2]["rows/s at work"]) == pytest.approx((0.5, 10_000), rel=0.01)


def test_progress_is_that_of_the_slowest_branch_even_once_the_source_has_ended():
    clock = Clock()
    boxes = {"g": box("generate_blobs", rows=100_000, rate=50_000), "half": box("sample", "g", fraction=0.5)}
    boxes |= {"fast": box("filter", "g"), "slow": box("slow", "half")}
    seen, last = snapshots(boxes, clock, extra=slow_sink(clock, 2e-4), batch_rows=1000)
    seen = [it for it in seen if 0.5 < it.seconds < last.seconds - 0.5]
    assert any(it.boxes["g"].rows_out == 100_000 and it.boxes["slow"].rows_in < 15_000 for it in seen)
    for snapshot in seen:
        source = snapshot.boxes["g"]
        assert source.progress == pytest.approx(snapshot.boxes["slow"].rows_in / 50_000, abs=0.02)
        assert source.seconds_left == pytest.approx(last.seconds - snapshot.seconds, rel=0.2, abs=0.3)


def test_progress_goes_on_while_a_box_takes_the_rows_that_were_sorted_for_it(tmp_path):
    seconds = np.random.default_rng(0).permutation(200_000)
    save_table(pa.table({"time": pa.array(seconds, pa.timestamp("s")), "x": seconds}), tmp_path / "x.parquet")
    boxes = {"file": box("read_file", path="x.parquet"), "days": box("aggregate", "file", window="1 day")}
    seen, _ = snapshots(boxes, Clock(1e-4), folder=tmp_path, batch_rows=10_000)
    shares = [it.boxes["file"].progress for it in seen if it.boxes["file"].progress is not None]
    assert all(later > earlier - 0.06 for earlier, later in itertools.pairwise(shares))
    assert any(0.2 < share < 0.4 for share in shares) and any(0.6 < share < 0.95 for share in shares[-20:])


def test_each_arrow_has_its_own_queue_and_loans_add_up_to_at_most_k():
    def check(engine, snapshot):
        for arrow, queued in snapshot.queues.items():
            node = engine.nodes[arrow.target]
            assert queued.rows == sum(task.message.payload.rows for task in node.inbox.tasks if task.message.payload)
        tickets = sum(status.tickets for status in snapshot.boxes.values())
        assert not tickets or tickets * snapshot.time_step == pytest.approx(engine.scheduler.on_loan)

    clock = Clock(1e-6)
    boxes = {"g": box("generate_blobs", rows=20_000, rate=50_000), "few": box("sample", "g", fraction=0.1)}
    extra = slow_sink(clock, 1e-3)
    seen, _ = snapshots(boxes | {"slow": box("slow", "few")}, clock, extra=extra, check=check, k=1, batch_rows=200)
    assert 0 < max(snapshot.boxes["few"].tickets for snapshot in seen) <= 1
    assert max(snapshot.queues[Arrow("few", "rows", "slow", "rows")].rows for snapshot in seen) > 500


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz", "x.parquet", "x.xlsx", "x.sqlite", "*.csv"])
def test_a_file_knows_how_far_it_has_got(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 16)
    rows = pa.table({"x": np.random.default_rng(0).random(20_000 if "xlsx" in name else 120_000)})
    save_table(rows, tmp_path / name.removesuffix(".gz").replace("*", "x"))
    if name.endswith(".gz"):
        (tmp_path / name).write_bytes(gzip.compress((tmp_path / "x.csv").read_bytes(), 1))
    save_table(rows.slice(0, 40_000), tmp_path / "y.csv")
    seen, last = snapshots({"file": box("read_file", path=name)}, Clock(), folder=tmp_path, batch_rows=2000)
    shares = [(s.boxes["file"].progress, s.rows / last.rows) for s in seen if s.boxes["file"].progress is not None]
    assert len(shares) > 5 and max(abs(told - true) for told, true in shares) < 0.1


def add_numbers(recent, port, first, rows, **about):
    numbers = pa.record_batch({"n": np.arange(first, first + rows)})
    recent.add("box", port, numbered(numbers, first), Stream(numbers.schema, **about))


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 9000)), max_size=30), st.sampled_from([10**5, 10**9]))
def test_recent_rows_are_the_latest_and_keep_to_their_limits(batches, budget):
    recent, emitted = RecentRows(10_000, budget), {"a": 0, "b": 0}
    for port, rows in batches:
        add_numbers(recent, port, emitted[port], rows)
        emitted[port] += rows
        view = recent.view("box", port)
        assert np.array_equal(view.rows["n"], np.arange(view.earlier, emitted[port]))
        assert len(view.rows) == min(10_000, emitted[port]) or budget < 10**9
        assert recent.nbytes <= max(budget, 2 * 8 * 9000)


def test_rows_that_memory_lets_go_of_are_read_back_from_disk_as_they_stood():
    recent = RecentRows(EVERY_ROW, 100_000)
    for first in range(0, 100_000, 5000):
        add_numbers(recent, "rows", first, 5000)
        add_numbers(recent, "endless", first, 5000, endless=True)
    view = recent.view("box", "rows")
    add_numbers(recent, "rows", 100_000, 50_000)
    assert view.earlier > 80_000 and recent.view("box", "endless").every_row is None
    assert np.array_equal(pa.Table.from_batches(view.every_row())["n"], np.arange(100_000))


def test_an_output_that_outgrows_the_room_on_disk_does_not_claim_every_row(monkeypatch):
    monkeypatch.setattr(recent_module, "room_for_spools", lambda: 1_000_000)
    recent = RecentRows(EVERY_ROW, 100_000)
    for first in range(0, 100_000, 5000):
        add_numbers(recent, "large", first, 5000)
        if first < 20_000:
            add_numbers(recent, "small", first, 5000)
    assert recent.view("box", "large").every_row is None
    assert sum(map(len, recent.view("box", "small").every_row())) == 20_000


def test_a_box_that_cannot_show_its_result_says_so_and_runs_on():
    class Shy(Sink):
        def views(self):
            raise KeyError("x")

    _, last = snapshots({"rows": table(9), "shy": box("shy", "rows")}, Clock(), extra={"shy": Shy})
    assert (last.views["shy"], last.boxes["shy"].rows_in, last.problems) == ([], 9, ())
    assert "cannot be shown: internal error (KeyError" in last.boxes["shy"].notes[0]


def test_a_trickle_is_kept_in_few_chunks():
    recent = RecentRows(10**6)
    for number in range(5000):
        add_numbers(recent, "rows", number, 1)
    assert recent.view("box", "rows").rows["n"].num_chunks < 15


def test_the_confusion_matrix_is_scikit_learns():
    outcome = run({"t": table(900), "m": box("naive_bayes", "t"), "score": box("evaluate", "m")}, batch_rows=7)
    pairs = [(row["actual"], row["prediction"] or "~") for row in outcome["m"].to_pylist() if row["actual"]]
    view = outcome.box("score").views()[1]
    assert view.classes == ("a", "b", "c") and view.counts[:, -1].sum() == 1
    assert view.counts.tolist() == confusion_matrix(*zip(*pairs, strict=True))[:-1].tolist()


@pytest.mark.parametrize("report", ["all", "closed"])
def test_each_path_down_the_tree_of_itemsets_spells_a_reported_set(report):
    bought = baskets(itertools.chain(*(itertools.combinations("abcde", n) for n in (2, 4)), ["ef"] * 4))
    last, tree = run({"b": bought, "swim": box("swim", "b", support=0.1, report=report)}).box("swim").views()

    def spelt(node):
        own = tree.rows["items"][node].as_py().removeprefix("+ ").split(", ")
        return own + (spelt(tree.parents[node]) if tree.parents[node] >= 0 else [])

    assert [sorted(spelt(node)) for node in range(len(tree.parents))] == last.rows["items"].to_pylist()
    assert (tree.parents >= 0).sum() > 10
