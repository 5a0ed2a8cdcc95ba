import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.core.engine.test_scheduler import random_flow, simulate
from tests.harness import box, plan_of
from workbench.cli.main import main
from workbench.conformance.bench import Clock
from workbench.core.base.errors import FlowError
from workbench.core.engine.engine import Engine
from workbench.core.engine.quotas import Quotas
from workbench.core.flow.flow import Policy, Terms
from workbench.core.flow.flow_file import from_json, to_text
from workbench.core.run.forecast import KS, Forecast, Forecaster, forecast
from workbench.core.run.replay import Outcome, Recorder, replay

WEIGHTS = st.lists(st.floats(0.01, 100), min_size=1, max_size=6)
BURSTS = {
    "source": box("numbers", rows=200_000, rate=100_000, burst=1.0, gap=3.0, gap_deviation=0),
    "cheap": box("costly", "source", per_row=5e-6, selectivity=0.3),
    "middling": box("costly", "cheap", per_row=1e-5, selectivity=0.4),
    "dear": box("costly", "middling", per_row=1.6e-4),
}


def distance(tickets, k, weights):
    return sum((own - k * weight / sum(weights)) ** 2 for own, weight in zip(tickets, weights, strict=True))


def as_in_the_paper(k, weights):
    tickets = [0] * len(weights)
    for _ in range(k):
        choices = ([own + (at == box) for at, own in enumerate(tickets)] for box in range(len(weights)))
        tickets = min(choices, key=lambda choice: distance(choice, k, weights))
    return tickets


@given(st.lists(st.tuples(st.integers(0, 60), WEIGHTS), min_size=1, max_size=4))
def test_quotas_are_as_near_their_targets_as_the_papers_after_every_change(states):
    quotas = Quotas()
    for k, weights in states:
        for each in (weights, weights[::-1]):
            quotas.update(k, dict(enumerate(each)))
            tickets = list(quotas.tickets.values())
            assert sum(tickets) == k
            assert distance(tickets, k, each) == pytest.approx(distance(as_in_the_paper(k, each), k, each))


def test_quotas_are_reassigned_only_when_a_change_matters():
    quotas = Quotas()
    for weight, tickets, is_new in ((3, [3, 7], True), (3.5, [3, 7], False), (2.5, [3, 7], False), (5, [4, 6], True)):
        before = quotas.tickets
        quotas.update(10, {0: weight, 1: 7})
        assert (list(quotas.tickets.values()), quotas.tickets is not before) == (tickets, is_new)


def test_no_box_borrows_more_than_its_quota():
    def watch(engine, *_):
        step = engine.scheduler.time_step
        for node in engine.nodes.values():
            owed = engine.scheduler.on_loan_to(node) / step if step else 0
            most[node.name] = max(most.get(node.name, 0), owed)
            assert owed <= engine.scheduler.quotas.tickets.get(node.index, 0) + 1e-6

    most = {}
    simulate(BURSTS, 3, watch=watch, policy=Policy.QUOTAS)
    assert most["cheap"] > 1.5 and most["middling"] > 0.5


def finished(work):
    try:
        while True:
            next(work)
    except StopIteration as done:
        return done.value


def load_of(boxes, k=0, batch_rows=1000):
    def record(engine):
        recorder, close = Recorder(engine), engine.close
        engine.close = lambda ending: loads.append(recorder.recent()) or close(ending)

    loads = []
    simulate(boxes, k, batch_rows, prepare=record)
    return loads[0]


@pytest.mark.parametrize("policy", Policy)
def test_a_forecast_made_at_one_k_is_what_the_others_then_do(policy):
    found = finished(forecast(load_of(BURSTS), 0, policy))
    assert [outcome.k for outcome in found.outcomes] == list(KS)
    for outcome in found.outcomes[:5] + found.outcomes[-2:]:
        engine, _ = simulate(BURSTS, outcome.k, policy=policy)
        assert outcome[1:3] == pytest.approx((engine.response.mean, engine.response.longest), rel=0.03)
        assert outcome.peak_queue_bytes == pytest.approx(engine.peak_queue_bytes, rel=0.03, abs=40_000)
    fifo, best = found.outcomes[0], found.best()
    assert best.peak_queue_bytes < fifo.peak_queue_bytes / 3 and found.best(fifo.worst_response / 2) == fifo


def test_forecasts_are_near_the_truth_on_random_graphs_without_merges():
    errors = []
    for seed in range(60):
        boxes, k, batch_rows = random_flow(seed)
        if not any("b" in (spec["on"] or ()) for spec in boxes.values()):
            outcome, (engine, _) = (
                finished(replay(load_of(boxes, 0, batch_rows), k, Policy.POOL)),
                simulate(boxes, k, batch_rows),
            )
            errors.append(abs(outcome.peak_queue_bytes / engine.peak_queue_bytes - 1))
    assert len(errors) > 15 and sum(error < 0.1 for error in errors) >= 0.9 * len(errors)


def test_k_is_said_to_change_nothing_for_sources_that_are_read_on_demand():
    boxes = {name: box("numbers", rows=100_000) for name in "ab"}
    boxes |= {f"dear_{name}": box("costly", name, per_row=1e-4) for name in "ab"}
    found = finished(forecast(load_of(boxes, batch_rows=20_000), 0, Policy.POOL))
    assert not found.helps and len({outcome[1:] for outcome in found.outcomes}) == 1


def test_the_forecast_knows_what_parking_saves():
    boxes = {"source": box("numbers", rows=100_000, rate=100_000), "dear": box("costly", "source", per_row=1e-4)}
    found = finished(forecast(load_of(boxes), 0, Policy.POOL))
    assert found.saves_memory and found.best().k >= 320
    for outcome in found.outcomes[3::3]:
        assert outcome.peak_queue_bytes == pytest.approx(simulate(boxes, outcome.k)[0].peak_queue_bytes, rel=0.05)


def test_k_is_known_to_shrink_a_backlog_that_is_older_than_the_replay(monkeypatch):
    def note(engine):
        recorder = Recorder(engine)
        engine.reader.listeners.append(lambda *_: engine.rows == 90_000 and loads.append(recorder.recent()))

    monkeypatch.setattr("workbench.core.run.replay.RECENT_SECONDS", 0)
    loads = []
    boxes = {"source": box("numbers", rows=100_000, rate=100_000), "dear": box("costly", "source", per_row=1e-4)}
    simulate(boxes, 0, prepare=note)
    found = finished(forecast(loads[0], 0, Policy.POOL))
    assert found.saves_memory and found.outcomes[0].peak_queue_bytes == pytest.approx(16 * 80_000, rel=0.05)


@pytest.mark.parametrize("k", [0, 300])
def test_the_forecast_knows_what_gathering_saves_whether_or_not_rows_were_gathered(k):
    boxes = {"source": box("numbers", rows=6000, rate=2000), "dear": box("costly", "source", fixed=2e-3)}
    found = finished(forecast(load_of(boxes, k), k, Policy.POOL))
    fifo, best = found.outcomes[0], found.best()
    assert not found.saves_memory and best.work < fifo.work / 3 and fifo.worst_response < 0.02
    assert 0 < found.best(0.1).k <= best.k and simulate(boxes, found.best(0.1).k)[0].response.longest <= 0.1


def test_terms_are_saved_only_when_they_are_not_the_usual(tmp_path):
    flow = from_json({"mmdl": 1, "boxes": {}, "policy": "quotas", "respond_within_ms": 250}, tmp_path)
    assert from_json(json.loads(to_text(flow)), tmp_path).terms == Terms(0, Policy.QUOTAS, 250)
    assert flow.with_k(5).terms == Terms(5, Policy.QUOTAS) and "policy" not in to_text(
        from_json({"mmdl": 1, "boxes": {}}, tmp_path)
    )
    for key, value in (("policy", ["pool"]), ("respond_within_ms", 0), ("respond_within_ms", "1 s")):
        with pytest.raises(FlowError, match=f'"{key}" must be'):
            from_json({"mmdl": 1, "boxes": {}, key: value}, tmp_path)


@pytest.mark.parametrize(("within", "k"), [("9000", 40), ("2500", 10), ("500", 0)])
def test_a_run_takes_the_least_k_that_saves_most_within_the_response_time(tmp_path, capsys, monkeypatch, within, k):
    def foreseen(*_):
        yield
        queues = {0: 100, 10: 50, 40: 12, 80: 10}
        return Forecast(tuple(Outcome(k, 1, 1 + k / 10, peak * 10**6, 0) for k, peak in queues.items()))

    monkeypatch.setattr("workbench.core.run.forecast.forecast", foreseen)
    monkeypatch.setattr("workbench.core.run.forecast._LEAST_REST", 0)
    (tmp_path / "f.json").write_text(
        json.dumps(
            {"mmdl": 1, "k": 7, "boxes": {"g": box("generate_blobs", rows=20, rate=20), "s": box("sample", "g")}}
        )
    )
    assert main(["run", str(tmp_path / "f.json"), "--respond-within", within, "--batch", "1"]) == 0
    assert f"at k = {k}." in capsys.readouterr().out


@pytest.mark.parametrize(("foreseen_bytes", "is_kept"), [(1000, False), (10**9, True)])
def test_a_forecast_of_no_saving_is_dropped_once_the_backlog_has_outgrown_it(foreseen_bytes, is_kept):
    clock, rows = Clock(), pa.table({"x": np.zeros(500_000)})
    engine = Engine(plan_of({"rows": rows, "it": box("sink", "rows")}, pace={"rate": 10**6}), clock=clock)
    list(engine.open())
    forecaster = Forecaster(engine)
    forecaster.latest = stale = Forecast(tuple(Outcome(k, 0.1, 0.1, foreseen_bytes, 1.0) for k in KS))
    clock.time += 1
    engine.step()
    forecaster.use(0.0)
    assert engine.queue_bytes > 10**6 and (forecaster.latest is stale) == is_kept
