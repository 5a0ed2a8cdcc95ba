"""Thirty queries in one flow, against the same thirty one after another.

python benchmarks/queries.py [--repeats N]
"""

import argparse
import statistics

import numpy as np
from driving import box, drive, engine_of

KINDS = (
    ("generate_classes", box("naive_bayes")),
    ("generate_classes", box("bagging")),
    ("generate_classes", box("aggregate", by="class", measures=["mean", "p95"], window=1000)),
    ("generate_classes", box("filter", where="x1 > x2")),
    ("generate_baskets", box("swim")),
    ("generate_blobs", box("stream_kmeans")),
)


def query(number):
    source, model = KINDS[number % len(KINDS)]
    return {f"s{number}": box(source, rows=150_000, seed=number), f"q{number}": model | {"on": f"s{number}"}}


def together(queries):
    """The seconds, and the longest that any query went without progress."""
    engine = engine_of({name: spec for each in queries for name, spec in each.items()})
    reads = {name: [0.0] for name in engine.nodes}
    engine.reader.listeners.append(lambda node, *_: reads[node.name].append(engine.now))
    drive(engine)
    return engine.last_active, max(np.diff(times).max(initial=0) for times in reads.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    queries, rounds = [query(number) for number in range(30)], []
    for _ in range(parser.parse_args().repeats):
        rounds.append((sum(drive(engine_of(each)).last_active for each in queries), *together(queries)))
    apart, at_once, gap = map(statistics.median, zip(*rounds, strict=True))
    ratios = [one / other for one, other, _ in rounds]
    print(f"One after another: {apart:.1f} s. At once: {at_once:.1f} s, and none waited over {gap:.1f} s for its turn.")
    print(f"Throughput at once: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}).")


if __name__ == "__main__":
    main()
