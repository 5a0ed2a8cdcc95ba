"""The state of queries, of row patterns, and of the model types that a flow defines."""

from tests.cases.flows import table
from tests.checkpoints.flows.combine import before_1970, long_ago
from tests.harness import box

AGGREGATES = {
    "spread": """WINDOW AGGREGATE spread(v REAL) : (spread REAL) {
        TABLE held(x REAL);
        INITIALIZE: ITERATE: { INSERT INTO held VALUES (v); INSERT INTO RETURN SELECT max(x) - min(x) FROM held }
        EXPIRE: { DELETE FROM held WHERE x = oldest().v } }""",
    "total": """AGGREGATE total(v REAL) : (total REAL) {
        TABLE kept(x REAL);
        INITIALIZE: { INSERT INTO kept VALUES (v) }
        ITERATE: { UPDATE kept SET x = x + v }
        TERMINATE: { INSERT INTO RETURN SELECT x + v FROM kept } }""",
    "add": """AGGREGATE add(colour TEXT, y REAL) : (v REAL) { ITERATE: {
        INSERT INTO Totals VALUES (coalesce(colour, ''), y) ON CONFLICT (name) DO UPDATE SET sum = sum + y;
        INSERT INTO RETURN SELECT sum * factor FROM Totals, Knobs WHERE name = colour } }""",
}
LEDGER = """CREATE MODEL TYPE Ledger {
    SHAREDTABLES (Totals),
    Learn (UDA add, WINDOW FALSE, PARTABLES(Knobs), PARAMETERS(factor REAL = 1)),
    Sum (UDA total, WINDOW TRUE),
    Vary (UDA spread, WINDOW TRUE),
    FLOW Chain (
        CREATE STREAM added AS RUN Learn ON INSTREAM;
        CREATE STREAM sums AS RUN Sum ON added;
        INSERT INTO OUTSTREAM AS RUN Vary ON sums)
}"""
SMOOTHER = {
    "inputs": {"rows": ["scale.rows"]},
    "outputs": {"smooth": "smooth"},
    "boxes": {
        "scale": {"run": "standardize", "using": {"warm_up": 20}},
        "smooth": {"run": "sql", "on": "scale", "using": {"query": "SELECT avg(y) OVER (ROWS 9 PRECEDING) FROM s"}},
    },
}


def stopping_early(it):
    """No row comes after the checkpoint, so what the box gives at the end rests on its state alone."""
    return lambda rows, _: {"all": before_1970(rows), "rows": box("split", "all", first=rows // 2), "it": it}


def query(text, flow=long_ago):
    return lambda rows, folder: flow(box("sql", "rows", query=text))(rows, folder) | {"aggregates": AGGREGATES}


def ledger(port, flow=long_ago, **using):
    def with_definitions(rows, folder):
        totals = box("table", columns="name TEXT PRIMARY KEY, sum REAL", values="('red', 100)")
        boxes = flow(box("Ledger", {"tables": "Totals", port: "rows"}, factor=2, sort_by_time=False, **using))(
            rows, folder
        )
        return boxes | {"Totals": totals, "aggregates": AGGREGATES, "model_types": {"Ledger": LEDGER}}

    return with_definitions


def with_read_only_table(rows, folder):
    boxes = query("SELECT code, total(y) FROM rows JOIN codes USING (colour) GROUP BY code")(rows, folder)
    boxes["it"]["on"] = {"rows": "rows", "tables": "codes"}
    return boxes | {"codes": box("table", columns="colour TEXT, code INT", values="('red', 1), ('blue', 2)")}


def composite(rows, _):
    """An instance is run as the boxes in it, so "it" is a box that reads one."""
    boxes = {"rows": table(rows), "model": box("Smoother", "rows"), "it": box("sample", "model", every=9)}
    return boxes | {"model_types": {"Smoother": SMOOTHER}}


def in_time(function, window="RANGE 25 S PRECEDING"):
    return f"SELECT class, {function}(y) OVER (PARTITION BY class {window} SLIDE 17 S) FROM rows"


RISE = {"pattern": "A B+ C", "define": "B AS y > A.y, C AS y < A.y AND colour <= MAX(B.colour)"}
STEPS = "CLASSIFIER() AS step, SUM(y) AS so_far, FINAL COUNT(B.*) AS length"

FLOWS = {
    "sql over a whole stream": query("SELECT class, count(*), sum(y) FROM rows GROUP BY 1 ORDER BY 1"),
    "sql over all rows so far": query("SELECT stddev(y) OVER (ROWS UNBOUNDED PRECEDING SLIDE 30) FROM rows"),
    "sql long ago": query(in_time("stddev")),
    "sql that stops early": query(in_time("sum"), stopping_early),
    "sql with an aggregate that expires rows": query(in_time("spread")),
    "sql with an aggregate that is run afresh": query(in_time("total", "ROWS 4 PRECEDING"), stopping_early),
    "sql with an aggregate that waits": query("SELECT class, total(y) FROM rows GROUP BY class"),
    "sql with an aggregate of each row": query("SELECT spread(y) OVER (ROWS 3 PRECEDING) FROM rows"),
    "sql with a table that is only read": with_read_only_table,
    "sql model with a shared table": ledger("Learn"),
    "sql model with a flow": ledger("Chain", Chain_window=8, Chain_slide=3),
    "sql model that stops early": ledger("Chain", stopping_early, Chain_window="1 min", Chain_slide="10 s"),
    "composite": composite,
    "match long ago": long_ago(box("match", "rows", by="class", within="20 s", skip="to last B", **RISE)),
    "match every row of long runs": long_ago(box("match", "rows", by="class", all_rows=True, measures=STEPS, **RISE)),
    "match that stops early": stopping_early(box("match", "rows", pattern="A+", sort_by_time=False)),
}

IDLE = {"gathered batches: batches": "It takes batches of over 1,024 rows, which tests/lang/test_whole_files.py shows"}
