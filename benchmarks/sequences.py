"""match and read_xml against peers that have all their input at once and must find the same.

python benchmarks/sequences.py [--rows N] [--repeats N]
"""

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import numpy as np
import pyarrow as pa
from driving import box, catalog_with, drive, engine_of

DIP = {
    "pattern": "TOP DOWN+ UP+",
    "define": "DOWN AS price < PREV(price), UP AS price > PREV(price)",
    "measures": "TOP.price AS top, MIN(price) AS low, COUNT(*) AS length",
}
REBOUND = {
    "pattern": "A B C",
    "define": "B AS price < A.price - 1, C AS price > A.price",
    "measures": "A.price AS before, C.price AS after",
    "skip": "to next row",
}


def ours(rows, using):
    boxes = {"rows": box("given"), "it": box("match", "rows", by="symbol", **using)}
    engine = drive(engine_of(boxes, catalog_with(rows)))
    return engine.nodes["it"].meter.rows_out, engine.last_active


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def dips_by_re(rows):
    """Sorts the rows, spells each as a letter with numpy, and searches the letters."""
    order = np.argsort(symbols := rows["symbol"].to_numpy(), kind="stable")
    symbols, prices = symbols[order], rows["price"].to_numpy()[order]
    letters = np.where(np.diff(prices, prepend=0) < 0, ord("d"), ord("u"))
    letters[np.diff(symbols, prepend=-1) != 0] = ord("s")
    spans = np.array([found.span() for found in re.finditer(b".d+u+", letters.astype(np.uint8).tobytes())])
    lows = np.minimum.reduceat(np.append(prices, 0), spans.ravel())[::2]
    return len(pa.table({"top": prices[spans[:, 0]], "low": lows, "length": spans[:, 1] - spans[:, 0]}))


def rebounds_by_duckdb(rows):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("t", pa.table(rows))
        query = """SELECT symbol, price, lead(price, 2) OVER w AS after FROM t
            WINDOW w AS (PARTITION BY symbol ORDER BY n) QUALIFY lead(price) OVER w < price - 1 AND after > price"""
        return len(database.sql(query).to_arrow_table())


def read_xml(path):
    engine = drive(engine_of({"it": box("read_xml", path=str(path))}))
    return engine.nodes["it"].meter.rows_out, engine.last_active


def events_by_iterparse(path):
    events = 0
    for event, element in ElementTree.iterparse(path, ("start", "end")):
        if event == "end":
            events += 2 + len(element.attrib) + bool(element.text)
            element.clear()
    return events


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options, draw = parser.parse_args(), np.random.default_rng(1)
    size = options.rows
    rows = pa.record_batch(
        {"n": np.arange(size), "symbol": draw.integers(0, 100, size), "price": draw.normal(size=size)}
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "items.xml"
        items = "".join(f'<item id="{n}"><name>part {n}</name><kg>{n % 97}</kg></item>' for n in range(size // 9))
        path.write_text(f"<items>{items}</items>")
        races = {
            "Dips, against numpy and re": (lambda: ours(rows, DIP), lambda: dips_by_re(rows)),
            "Rebounds, against DuckDB's lead": (lambda: ours(rows, REBOUND), lambda: rebounds_by_duckdb(rows)),
            "XML, against iterparse": (lambda: read_xml(path), lambda: events_by_iterparse(path)),
        }
        for name, (own, peer) in races.items():
            rounds = [(*own(), *timed(peer)) for _ in range(options.repeats)]
            if any(found != expected for found, _, expected, _ in rounds):
                raise SystemExit(f"{name}: the results differ: {rounds}")
            speed = size / statistics.median(seconds for _, seconds, _, _ in rounds) / 1e6
            ratios = [theirs / seconds for _, seconds, _, theirs in rounds]
            print(
                f"{name}: {rounds[0][0]:,} rows out, {speed:.2f}M rows/s, "
                f"{statistics.median(ratios):.2f} times the peer's speed ({min(ratios):.2f} to {max(ratios):.2f})."
            )


if __name__ == "__main__":
    main()
