"""`workbench run`, `check` and `convert`."""

import json
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from workbench import documents, examples
from workbench.catalog import catalog_of
from workbench.cli import terminal
from workbench.cli.terminal import complain
from workbench.core.compiler import compile_flow
from workbench.core.engine import DEFAULT_BATCH_ROWS
from workbench.core.errors import FlowError, suggest
from workbench.core.figures import count
from workbench.core.files import Replacement, same_file
from workbench.core.flow import Flow, starts_from_flow
from workbench.core.params import describe
from workbench.core.run import Run, report
from workbench.core.snapshot import State
from workbench.sharing.page import OUTPUT_ROWS, page

DONE, FAILED, WRONG = range(3)


def load(name: str, settings: Sequence[str]) -> Flow:
    """A flow with its `--set` options applied."""
    flow = documents.load(examples.locate(name))
    for setting in settings:
        where, equals, text = setting.partition("=")
        box, dot, key = where.partition(".")
        if not (equals and dot):
            raise FlowError(f'--set takes BOX.PARAM=VALUE, not "{setting}"')
        if box not in flow.boxes:
            raise FlowError(f'--set: no box named "{box}"{suggest(box, flow.boxes)}')
        box_type = catalog_of(flow).get(flow.boxes[box].run)
        parameter = describe(box_type.params_model).get(key) if box_type else None
        value = parameter.parse(text) if parameter else text
        if parameter and parameter.is_file and value:
            value = str(Path(text).absolute()) if starts_from_flow(text) else text
        flow = flow.with_param(box, key, value)
    return flow


def convert(source: str, target: Path) -> int:
    if target.suffix.lower() not in (".json", ".mmdl"):
        raise FlowError(f"{target} must end in .json or .mmdl")
    if same_file(path := examples.locate(source), target):
        raise FlowError(f"{target} would replace itself, and lose its comments and layout")
    if target.exists() and not documents.looks_like_flow(target):
        raise FlowError(f"{target} is there already, and is not a flow")
    documents.store(documents.load(path), target)
    return DONE


def check(flow: Flow) -> int:
    plan = compile_flow(flow, catalog_of(flow)).checked()
    lines = [f"The flow is valid: {count(len(flow.boxes), 'box', 'boxes')}."]
    for name, box in plan.known.items():
        lines += [f"{name}: reads {path.resolve()}" for path in box.reads]
        lines += [f"{name}: writes {path.resolve()}" for path in box.writes]
        lines += [f"{name}: {note}" for note in (*box.uses, *box.notes.values())]
    if plan.waiting:
        lines.append(f"The columns of {', '.join(plan.waiting)} are checked when the first row comes.")
    print("\n".join(map(terminal.plain, lines)))
    return DONE


def run(
    flow: Flow,
    *,
    batch_rows: int = DEFAULT_BATCH_ROWS,
    report_path: Path | None = None,
    page_path: Path | None = None,
) -> int:
    runner = Run(flow, catalog_of(flow), batch_rows=batch_rows, kept_rows=OUTPUT_ROWS if page_path else 0)
    if report_path and page_path and same_file(report_path, page_path):
        raise FlowError("--report and --html need different files")
    with ExitStack() as drafts:
        figures = report_path and _begin("--report", report_path, flow, drafts)
        results = page_path and _begin("--html", page_path, flow, drafts)
        with _stopping_on_signals(runner), terminal.Progress() as progress:
            last = runner.execute(progress.show)
        if last.state is State.REFUSED:
            return WRONG
        is_whole = not last.problems and (last.state is State.DONE or runner.is_open_ended)
        if figures and not last.problems:
            is_whole &= _publish(figures, json.dumps(report(last), indent=2).encode() + b"\n")
        if results and last.problems and results.target.exists():
            print(terminal.plain(f"The run failed, so {page_path} was not replaced."), file=sys.stderr)
        elif results:
            is_whole &= _publish(results, page(flow, last))
    terminal.summarise(last, flow.terms.respond_within_ms)
    return DONE if is_whole else FAILED


def _begin(option: str, path: Path, flow: Flow, drafts: ExitStack) -> Replacement:
    """Find out before the run, not after it, that a file cannot be written."""
    boxes = compile_flow(flow, catalog_of(flow)).checked().known.values()
    used = any(same_file(path, other) for box in boxes for other in (*box.reads, *box.writes))
    if used or any(box.would_read(path.resolve()) for box in boxes) or documents.looks_like_flow(path):
        raise FlowError(f"{option} would overwrite {path}, which is a flow or one of its files")
    if path.exists() and not path.is_file():
        raise FlowError(f"cannot write {path}: it is not a file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = Replacement(path)
    except OSError as error:
        raise FlowError(f"cannot write {path}: {error.strerror}") from None
    drafts.callback(draft.discard)
    return draft


def _publish(draft: Replacement, data: bytes) -> bool:
    try:
        draft.file.write(data)
        draft.publish()
    except OSError as error:
        complain([f"cannot write {draft.target}: {error.strerror}"])
        return False
    return True


@contextmanager
def _stopping_on_signals(runner: Run) -> Iterator[None]:
    """The first Ctrl-C stops the run in good order. A second has its usual effect."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        runner.stop()

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
