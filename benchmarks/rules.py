"""How fast rules are found, pruned and compared, and how much news there is when nothing has changed.

python benchmarks/rules.py DATA_FOLDER [--repeats N]
"""

import argparse
import statistics
from pathlib import Path

from driving import box, drive, engine_of

FILES = {"T10I4D100K.dat": (0.0015, 0.5), "mushroom.dat": (0.3, 0.5)}
"""The support and confidence for each."""
STEPS = ("rules", "prune_rules", "new_rules")


def chain(source, confidence, **swim):
    return {
        "source": source,
        "swim": box("swim", "source", **swim),
        "rules": box("rules", "swim", confidence=confidence),
        "prune_rules": box("prune_rules", "rules"),
        "new_rules": box("new_rules", "rules"),
    }


def speed(path, support, confidence, repeats):
    boxes = chain(box("read_file", path=str(path)), confidence, support=support, window=None, slide=10**6)
    runs = [{name: node.meter for name, node in drive(engine_of(boxes)).nodes.items()} for _ in range(repeats)]
    rules, kept = runs[0]["rules"].rows_out, runs[0]["prune_rules"].rows_out
    print(f"{path.name}: {runs[0]['swim'].rows_out:,} itemsets, {rules:,} rules, {kept:,} after pruning.")
    for step in STEPS:
        print(f"  {step}: {rules / statistics.median(run[step].seconds for run in runs):,.0f} rules/s")


def quiet():
    """Habits never change, so news after the first report is either noise or a rule that is near a threshold."""
    source = box("generate_baskets", rows=500_000, items=80, patterns=30, pattern_size=2.5, basket_size=4)
    engine, reports = engine_of(chain(source, 0.6, support=0.02, window=5000, slide=2500)), {step: [] for step in STEPS}
    engine.listeners.append(lambda node, _, batch: reports.get(node.name, []).append(batch.rows))
    drive(engine)
    rules = [set(rows.column("rule").to_pylist()) for rows in reports["rules"]]
    flips = sum(len(rules[at] ^ rules[at - 1]) for at in range(1, len(rules)))
    changes = [change for rows in reports["new_rules"][1:] for change in rows.column("change").to_pylist()]
    print(f"Steady habits: {len(rules)} reports of about {statistics.median(map(len, rules)):.0f} rules.")
    print(f"  A rule came or went {flips:,} times.")
    print("  new_rules said:", ", ".join(f"{changes.count(each)} {each}" for each in ("new", "changed", "gone")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    for name, (support, confidence) in FILES.items():
        speed(arguments.data / name, support, confidence, arguments.repeats)
    quiet()


if __name__ == "__main__":
    main()
