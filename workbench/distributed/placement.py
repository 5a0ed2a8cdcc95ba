"""DISTRIBUTED-K-ASSIGN-ALLOCATE, from the disk-aware paper.

Of the boxes whose inputs have been placed, the one with fewest tickets goes to the worker where its output would come
soonest, and on a tie to the one with fewest tickets. Its output waits for its input to cross, for the work of the
boxes that are there already, and for its own. Without the second, a chain would never leave its first worker.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from workbench.core.box.roles import RunsNearInput
from workbench.core.box.source import Source
from workbench.core.engine.quotas import Quotas
from workbench.core.engine.scheduler import LEAST_SELECTIVITY
from workbench.core.flow.compiler import Plan
from workbench.core.history.routes import ways_to

OutputPort = tuple[str, str]

_TICKETS = 1000
_TIE = 1e-9


@dataclass
class Costs:
    """Over one stretch of time: each box's work and each output's bytes. `links` has the seconds that a byte takes."""

    seconds: Mapping[str, float] = field(default_factory=dict)
    nbytes: Mapping[OutputPort, int] = field(default_factory=dict)
    links: Mapping[tuple[str, str], float] = field(default_factory=dict)

    def crossing(self, output: OutputPort, start: str, end: str) -> float:
        return 0.0 if start == end else self.nbytes.get(output, 0) * self.links.get((start, end), 0.0)


def inputs_of(plan: Plan) -> dict[str, list[OutputPort]]:
    """The outputs that each box reads, even a box that is yet to be built."""
    found: dict[str, list[OutputPort]] = {name: list(plan.wiring.get(name, {}).values()) for name in plan.flow.boxes}
    for arrow in plan.flow.arrows(plan.catalog):
        if (arrow.source, arrow.output) not in found[arrow.target]:
            found[arrow.target].append((arrow.source, arrow.output))
    return found


def leaders(plan: Plan) -> dict[str, str]:
    """The boxes that must run where another does, which is upstream of them.

    The past is played through copies of the boxes after a keeper, on its worker.
    """
    found: dict[str, str] = {}
    for name, spec in plan.flow.boxes.items():
        kinds = {it: plan.catalog[plan.flow.boxes[it].run] for it in plan.graph.upstream(name)}
        sources = [it for it, kind in kinds.items() if issubclass(kind, Source)]
        if issubclass(plan.catalog[spec.run], RunsNearInput) and len(sources) == 1:
            found |= {it: sources[0] for it in (name, *kinds) if it != sources[0]}
    for name in plan.boxes:
        for port, way in ways_to(name, plan.boxes, plan.wiring).items():
            followers = [box for box, _ in way[1:]]
            if port in plan.routes.get(name, ()):
                followers.append(name)
            found |= dict.fromkeys(followers, way[0][0])
    return found


def place(plan: Plan, workers: Sequence[str], fixed: Mapping[str, str], costs: Costs) -> dict[str, str]:
    inputs, leading, tickets = inputs_of(plan), leaders(plan), _tickets(plan, costs)
    placed, ready = dict[str, str](), dict[str, float]()
    load, held = dict.fromkeys(workers, 0.0), Counter[str]()
    for name, worker in fixed.items():
        load[worker] += costs.seconds.get(name, 0.0)
    uncharged = {name: seconds for name, seconds in costs.seconds.items() if name not in fixed}

    def response(name: str, worker: str) -> float:
        arrivals = (ready[it[0]] + costs.crossing(it, placed[it[0]], worker) for it in inputs[name])
        return max(arrivals, default=0.0) + load[worker] + uncharged.get(name, 0.0)

    while leaves := [it for it in inputs if it not in placed and all(box in placed for box, _ in inputs[it])]:
        name = min(leaves, key=lambda it: tickets[it])
        if not (worker := fixed.get(name) or placed.get(leading.get(name, ""), "")):
            times = {each: response(name, each) for each in workers}
            soonest = [each for each in workers if times[each] <= min(times.values()) + _TIE]
            worker = min(soonest, key=lambda each: held[each])
        ready[name], placed[name] = response(name, worker) - load[worker], worker
        load[worker] += uncharged.get(name, 0.0)
        held[worker] += tickets[name]
    return placed


def loads(plan: Plan, placed: Mapping[str, str], costs: Costs) -> dict[str, float]:
    """Each worker's seconds. The two ends of a link share what it costs."""
    found: dict[str, float] = defaultdict(float)
    for name, worker in placed.items():
        found[worker] += costs.seconds.get(name, 0.0)
    for output, end in {(it, placed[name]) for name, own in inputs_of(plan).items() for it in own}:
        for worker in (start := placed[output[0]], end):
            found[worker] += costs.crossing(output, start, end) / 2
    return found


def _tickets(plan: Plan, costs: Costs) -> Counter[str]:
    """K-ASSIGN's tickets, in proportion to rate over selectivity."""
    names, weights = list(plan.flow.boxes), {}
    for at, (name, inputs) in enumerate(inputs_of(plan).items()):
        taken = sum(costs.nbytes.get(it, 0) for it in inputs)
        given = sum(nbytes for (box, _), nbytes in costs.nbytes.items() if box == name)
        if taken and costs.seconds.get(name):
            weights[at] = taken / costs.seconds[name] / max(given / taken, LEAST_SELECTIVITY)
    (quotas := Quotas()).update(_TICKETS, weights)
    return Counter({names[at]: each for at, each in quotas.tickets.items()})
