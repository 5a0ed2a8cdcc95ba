"""False alarms, and how soon shifts are found, for each change detector and for River's, on the same values.

python benchmarks/changes.py [--rows N] [--trials N]
"""

import argparse
import time

import numpy as np
from river import drift

from workbench.models.change.detectors import DETECTORS

BEFORE, AFTER = 1000, 300
"""Each trial has up to 31 more rows than this before its shift, so that it falls anywhere between two tests."""


def flags(rate):
    return lambda draw, rows, shift: 1.0 * (draw.random(rows) < rate + shift * np.sqrt(rate * (1 - rate)))


VALUES = {
    "Gaussian, deviation 1": lambda draw, rows, shift: draw.normal(shift, 1, rows),
    "Gaussian, 0.01": lambda draw, rows, shift: 0.01 * draw.normal(shift, 1, rows),
    "Gaussian, 100": lambda draw, rows, shift: 100 * draw.normal(shift, 1, rows),
    "Exponential": lambda draw, rows, shift: draw.exponential(1, rows) + shift,
    "Lognormal": lambda draw, rows, shift: draw.lognormal(0, 1, rows) + shift * np.sqrt(np.e * (np.e - 1)),
    "0/1, 30% ones": flags(0.3),
    "0/1, 10% ones": flags(0.1),
    "0/1, 1% ones": flags(0.01),
}
"""Each takes a shift in standard deviations."""


def ours(name):
    DETECTORS[name]().load()
    return lambda values: DETECTORS[name]().watch(values)


def rivers(kind):
    def watch(values):
        detector, found = kind(), []
        for at, value in enumerate(values.tolist()):
            detector.update(value)
            if detector.drift_detected:
                found.append(at)
        return np.array(found, np.int64)

    return watch


def measure(watch, make, rows, trials, within):
    """Alarms a million, the share of shifts found in time, and values a second."""
    steady, began = make(np.random.default_rng(0), rows, 0), time.perf_counter()
    alarms, seconds, draw, found = len(watch(steady)), time.perf_counter() - began, np.random.default_rng(1), 0
    for trial in range(trials):
        before = BEFORE + trial % 32
        delays = watch(np.append(make(draw, before, 0), make(draw, AFTER, 1))) - before
        found += ((delays >= 0) & (delays < within)).any()
    return 1e6 * alarms / rows, found / trials, rows / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    detectors = {name: ours(name) for name in DETECTORS}
    detectors |= {"River PageHinkley": rivers(drift.PageHinkley), "River ADWIN": rivers(drift.ADWIN)}
    rates = {name: [] for name in detectors}
    print("False alarms a million; shifts of one deviation found within 100 rows (300 for two_windows).")
    print(f"| Values | {' | '.join(detectors)} |\n|{'---|' * (len(detectors) + 1)}")
    for kind, make in VALUES.items():
        cells = []
        for name, watch in detectors.items():
            within = AFTER if name == "two_windows" else 100
            alarms, share, rate = measure(watch, make, arguments.rows, arguments.trials, within)
            cells.append(f"{alarms:,.{0 if alarms >= 10 else 1}f}; {share:.1%}")
            rates[name].append(rate)
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)
    print(f"| Million values a second | {' | '.join(f'{np.median(each) / 1e6:.1f}' for each in rates.values())} |")


if __name__ == "__main__":
    main()
