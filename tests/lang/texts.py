"""Running MMDL text in tests."""

from pathlib import Path

from tests.harness import Clock, Outcome, drive, source_of
from workbench.catalog import catalog_of
from workbench.core.engine.engine import Engine
from workbench.core.flow.compiler import compile_flow
from workbench.lang.reading import read_text


def plan_of_text(text, folder=None, **tables):
    """Each table is a stream of that name."""
    given = {f"given_{name}": source_of(rows) for name, rows in tables.items()}
    text += ";" + "".join(f"CREATE STREAM {name} AS RUN given_{name};" for name in tables)
    flow = read_text(text, folder or Path.cwd(), lambda flow: {**catalog_of(flow), **given}).flow
    return compile_flow(flow, {**catalog_of(flow), **given})


def run_text(text, folder=None, batch_rows=16_384, **tables):
    outcome = Outcome(Engine(plan_of_text(text, folder, **tables), clock=(clock := Clock()), batch_rows=batch_rows))
    drive(outcome.engine, clock)
    return outcome


def rows_of(text, stream="query", **options):
    return [tuple(row.values()) for row in run_text(text, **options)[stream].to_pylist()]


def problem_of(text, **tables):
    plan = plan_of_text(text, **tables)
    return "; ".join(str(plan.expansion.blame(it)) for it in plan.problems)
