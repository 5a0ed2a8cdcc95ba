"""How far a run has got, to judge by its slowest branches."""

from workbench.core.engine.engine import Engine
from workbench.core.engine.node import Node


def slowest_progress(engine: Engine) -> dict[str, float]:
    """For each source that can tell, the share of its rows that even the slowest box after it has dealt with.

    A source may be far ahead of that, or have ended, since the queues hold what it has read.
    """
    ended = {name: 1.0 for name, node in engine.nodes.items() if not node.box.inputs and node.is_finished}
    read, slowest = engine.progress(), dict[str, float]()
    for name, share in (ended | read).items():
        if name in engine.nodes:
            share *= _least_onward(engine.nodes[name], engine, slowest)
        if name in read or share < 1:
            read[name] = share
    return read


def _least_onward(node: Node, engine: Engine, known: dict[str, float]) -> float:
    """The least share of a node's output so far that has reached the end of a branch."""
    waiting = [node]
    while waiting:  # not by recursion, since a chain may be long
        readers = [edge.node for edge in waiting[-1].edges.outgoing]
        readers = [it for it in readers if not (it.is_finished or it.name in engine.halted)]
        if unknown := [it for it in readers if it.name not in known]:
            waiting += unknown
        else:
            known[waiting.pop().name] = min((_taken(it) * known[it.name] for it in readers), default=1.0)
    return known[node.name]


def _taken(node: Node) -> float:
    """The share of the rows sent to a node that it has dealt with. One that waits to be sorted is half way there."""
    taken, sorting, job = node.meter.rows_in, node.rows_to_sort, node.job
    if job and any(it.is_holding and not it.is_open and job.task.port in it.order.columns for it in node.sorters):
        sorting = max(sorting, taken - job.rows_in)  # the box is being given the sorted rows, all in this one job
    queued = sum(node.queued(port)[0] for port in node.merge.ports if port not in node.extra_inputs)
    return max(0, taken - sorting / 2) / (taken + queued) if taken + queued else 1.0
