"""`workbench run`, `check`, `convert` and `prepare`."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from workbench import documents, examples
from workbench.catalog import catalog_of
from workbench.cli import records, terminal
from workbench.cli.watching import FlowFile, Watcher
from workbench.core.base.addresses import redacted
from workbench.core.base.errors import FlowError, suggest
from workbench.core.base.figures import count
from workbench.core.base.files import same_file
from workbench.core.box.box import CHECK
from workbench.core.box.params import describe
from workbench.core.box.roles import Connects, ReadsFiles, WritesFiles, as_role
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow import Flow, starts_from_flow
from workbench.core.run.snapshot import Snapshot, State
from workbench.core.run.steerable import Steerable
from workbench.distributed import new_run
from workbench.preparation.compilers import Compilers
from workbench.sharing.page import OUTPUT_ROWS, page

DONE, FAILED, WRONG = range(3)
_POLL_SECONDS = 0.2


def load(name: str, settings: Sequence[str]) -> Flow:
    return with_settings(documents.load(examples.locate(name)), settings)


def with_settings(flow: Flow, settings: Sequence[str]) -> Flow:
    """A flow with its `--set` options applied."""
    for setting in settings:
        where, equals, text = setting.partition("=")
        box, dot, key = where.partition(".")
        if not (equals and dot):
            raise FlowError(f'--set takes BOX.PARAM=VALUE, not "{redacted(setting)}"')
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


def prepare() -> int:
    with closing(Compilers()) as compilers, terminal.ProgressLine() as line:
        try:
            compilers.want(())
            while not compilers.wait(_POLL_SECONDS):
                if (progress := compilers.progress).is_compiling:
                    line.say(f"Compiling: {progress.done} of {progress.total} modules are ready")
        except KeyboardInterrupt:
            return FAILED
    if compilers.failure:
        terminal.complain([compilers.failure])
        return FAILED
    print(f"All {compilers.progress.total} modules of kernels are compiled.")
    return DONE


def check(flow: Flow) -> int:
    plan = compile_flow(flow, catalog_of(flow), occasion=CHECK).checked()
    lines = [f"The flow is valid: {count(len(flow.boxes), 'box', 'boxes')}."]
    for name, box in plan.known.items():
        lines += [f"{name}: reads {path.resolve()}" for path in as_role(box, ReadsFiles).reads]
        lines += [f"{name}: writes {path.resolve()}" for path in as_role(box, WritesFiles).writes]
        lines += [f"{name}: {note}" for note in (*as_role(box, Connects).uses, *box.notes.values())]
    if plan.waiting:
        lines.append(f"The columns of {', '.join(plan.waiting)} are checked when the first row comes.")
    print("\n".join(map(terminal.plain, lines)))
    return DONE


def run(
    flow: Flow,
    kept: records.Records = records.NONE,
    *,
    cluster: str | None = None,
    watched: FlowFile | None = None,
    **options: Any,
) -> int:
    """`options` are those of a `Run`."""
    kept_rows = OUTPUT_ROWS if kept.html else 0
    runner = new_run(flow, catalog_of(flow), cluster, kept_rows=kept_rows, takes_edits=bool(watched), **options)
    records.check(kept, flow, runner.options.checkpoints, is_here=cluster is None)
    report = records.ReportFile(kept.report, flow, lambda: runner.is_open_ended) if kept.report else None
    last = _attended(runner, kept, report, watched)
    if last.unresumable:
        print("With --afresh, the run starts from the beginning and the checkpoints are discarded.", file=sys.stderr)
    if last.state is State.REFUSED:
        return WRONG
    is_whole = not last.problems and (last.state is State.DONE or runner.is_open_ended)
    if report:
        is_whole &= report.end(last)
    if kept.html and last.problems and kept.html.exists():
        print(terminal.plain(f"The run failed, so {kept.html} was not replaced."), file=sys.stderr)
    elif kept.html:
        is_whole &= records.publish(kept.html, page(flow, last))
    terminal.summarise(last, flow.terms.respond_within_ms)
    return DONE if is_whole else FAILED


def _attended(
    runner: Steerable, kept: records.Records, report: records.ReportFile | None, watched: FlowFile | None
) -> Snapshot:
    """Execute a run, showing each snapshot to all that follow it."""

    def say(line: str, level: int) -> None:
        progress.tell(f"error: {line}" if level == logging.ERROR else line)
        if log is not None:
            log.say(line, level)

    def show(snapshot: Snapshot) -> None:
        for each in (progress, report, log, server, watcher):
            if each is not None:
                each.show(snapshot)
        if snapshot.state is State.RUNNING and not runner.is_stopped and (why := _why_give_up(runner, snapshot)):
            say(f"The run ends so that it can be restarted, since {why}.", logging.ERROR)
            runner.stop()

    with ExitStack() as stack:
        log = server = None
        if kept.metrics:
            from workbench.cli.health import HealthServer

            server = stack.enter_context(closing(HealthServer(*kept.metrics)))
        if kept.log:
            log = stack.enter_context(closing(records.LogFile(kept.log, kept.log_bytes, runner.requests.flow)))
        stack.enter_context(_stopping_on_signals(runner))
        progress = stack.enter_context(terminal.ProgressLine())
        watcher = Watcher(watched, runner, say) if watched else None
        if server is not None:
            say(
                f"Serving /metrics and /health on port {server.server_port} of {server.server_address[0]!s}.",
                logging.INFO,
            )
        return runner.execute(show)


def _why_give_up(runner: Steerable, snapshot: Snapshot) -> str:
    """Other branches go on after a failure, but not for ever if what they do would be undone or never seen."""
    if not (snapshot.problems and runner.is_open_ended):
        return ""
    if runner.options.checkpoints is not None:
        return "it can save no more checkpoints"
    return "it has no output left" if snapshot.has_lost_its_outputs else ""


@contextmanager
def _stopping_on_signals(runner: Steerable) -> Iterator[None]:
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
