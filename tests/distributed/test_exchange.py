"""Workers' engines in one process, over a network that delays and repeats, with boxes placed at random."""

import random

import pytest

from tests.cases import CASES
from tests.cases.flows import table
from tests.harness import Clock, Outcome, box, plan_of, run, sized
from workbench.core.box.box import Ending
from workbench.distributed import links
from workbench.distributed.exchange import Exchange
from workbench.distributed.links import Links
from workbench.distributed.placement import Costs, loads, place

WORKERS = ["a", "b", "c"]
CROSSED = {
    "left": table(600),
    "right": table(500),
    "thin": box("thin", "left"),
    "one": box("naive_bayes", {"learn": "thin", "classify": "right"}),
    "other": box("naive_bayes", {"learn": "right", "classify": "left"}),
    "both": box("union", ["left", "thin", "right"]),
    "it": box("aggregate", "both", window=9, slide=2),
}


def spread(boxes, chance, folder=None, between=lambda parts: None):
    """Returns each box's recording, from the worker that it ran on."""
    sites, clock = {name: chance.choice(WORKERS) for name in boxes}, Clock(1e-5)
    ends, exchanges, parts = {worker: Links(lambda peer: None, lambda: None) for worker in WORKERS}, {}, {}
    for worker, own in ends.items():
        plan = plan_of(boxes, folder=folder)
        peers, k = [it for it in WORKERS if it != worker], chance.choice([0, 1000])
        exchanges[worker] = Exchange(plan, own, worker, sites, peers, k=k, batch_rows=20, clock=clock)
        parts[worker] = Outcome(exchanges[worker].engine)
        list(parts[worker].engine.open())
    for _ in range(100_000):
        if all(exchange.has_ended for exchange in exchanges.values()):
            break
        worker, peer = chance.sample(WORKERS, 2)
        exchanges[worker].update(frozenset().union(*(it.awaited() for it in exchanges.values())), 0.0)
        parts[worker].engine.step()
        first, waits, messages = ends[worker].unconfirmed(peer)
        received = ends[peer].receive(worker, first, waits[:3], messages[:3])
        if chance.random() < 0.8:
            ends[worker].confirm(peer, received)
        between(parts)
    else:
        pytest.fail("it is stuck")
    for part in parts.values():
        part.engine.close(Ending.DONE)
    return {name: parts[worker] for name, worker in sites.items()}


@pytest.fixture(autouse=True)
def small_window(monkeypatch):
    monkeypatch.setattr(links, "WINDOW", 2 * links._LEAST_CHARGE)


@pytest.mark.parametrize("seed", range(sized(4, 100)))
def test_merges_that_wait_for_each_others_sources_neither_deadlock_nor_change(seed):
    expected, found = run(CROSSED), spread(CROSSED, random.Random(seed))
    assert all(found[name][name] == expected[name] for name in ("one", "other", "it"))


@pytest.mark.parametrize("name", [name for name, _ in CASES.items() if name.startswith(("join", "evaluate", "rules"))])
def test_windows_times_and_borrowed_inputs_cross_between_workers(name, tmp_path):
    boxes = CASES[name](333, tmp_path)
    expected, found = run(boxes, folder=tmp_path), spread(boxes, random.Random(name), tmp_path)["it"]
    assert (repr(found["it"].to_pylist()), found.windows("it")) == (
        repr(expected["it"].to_pylist()),
        expected.windows("it"),
    )


def test_a_source_waits_for_a_reader_that_is_elsewhere():
    class Sites(random.Random):
        workers = iter("ab")

        def choice(self, among):
            return next(self.workers) if among is WORKERS else among[0]

    def lead(parts):
        leads.append(parts["a"].engine.rows - parts["b"].engine.nodes["it"].meter.rows_in)

    leads = []
    spread({"rows": table(2000), "it": box("sink", "rows")}, Sites(1), between=lead)
    assert 20 < max(leads) <= 4 * 20


def test_a_paced_source_makes_larger_batches_while_another_worker_is_behind():
    plan = plan_of({"rows": box("generate_blobs", rows=None, rate=1000), "it": box("sink", "rows")})
    clock, sites, sizes = Clock(), {"rows": "a", "it": "a"}, []
    exchange = Exchange(plan, Links(lambda peer: None, lambda: None), "a", sites, ["b"], clock=clock)
    engine = exchange.engine
    engine.reader.listeners.append(lambda *told: sizes.append(len(told[-1]["rows"])))
    list(engine.open())
    while engine.rows < 900:
        clock.time += engine.step() + 1e-9
        exchange.update(frozenset(), 0.2 if engine.rows > 300 else 0.0)
    assert (sizes[1], sizes[-1]) == (10, 100)


def costs(seconds, nbytes, each_byte):
    return Costs(seconds, nbytes, {(one, other): each_byte for one in WORKERS for other in WORKERS})


CHAIN = {"rows": table(9), "one": box("thin", "rows"), "two": box("thin", "one"), "end": box("sink", "two")}


@pytest.mark.parametrize(("each_byte", "workers"), [(1e-9, 3), (1.0, 1)])
def test_a_chain_is_spread_only_if_its_rows_are_cheap_to_send(each_byte, workers):
    nbytes = dict.fromkeys([("rows", "rows"), ("one", "rows"), ("two", "rows")], 1000)
    measured = costs({"rows": 1, "one": 1, "two": 1, "end": 0}, nbytes, each_byte)
    sites = place(plan := plan_of(CHAIN), WORKERS, {"rows": "b"}, measured)
    assert len(set(sites.values())) == workers and sites["rows"] == "b"
    assert max(loads(plan, sites, measured).values()) == pytest.approx(3 / workers, 0.01)


def test_the_box_with_fewest_tickets_chooses_first_and_a_tie_goes_to_the_worker_with_fewest():
    boxes = {"rows": table(9), **{name: box("sink", "rows") for name in ("quick", "slow", "slower")}}
    measured = costs({"quick": 1, "slow": 2, "slower": 4}, {("rows", "rows"): 1000}, 0.0)
    sites = place(plan_of(boxes), WORKERS[:2], {"rows": "a"}, measured)
    assert sites == {"rows": "a", "slower": "a", "slow": "b", "quick": "b"}


def test_the_leaves_of_k_median_follow_their_streams_whatever_they_cost():
    boxes = {"a": table(9), "b": table(9), "thin": box("thin", "b")}
    boxes |= {"leaf a": box("k_median_leaf", "a"), "leaf b": box("k_median_leaf", "thin")}
    sites = place(plan_of(boxes), WORKERS, {"a": "c", "b": "c"}, costs(dict.fromkeys(boxes, 5), {}, 0.0))
    assert set(sites.values()) == {"c"}
