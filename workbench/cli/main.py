"""The command line's grammar and exit statuses."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from workbench import examples
from workbench.catalog import CATALOG
from workbench.cli import archives, commands, leave, records, reference
from workbench.cli.commands import WRONG
from workbench.cli.records import LOG_BYTES, LOG_FILES
from workbench.cli.terminal import complain, plain
from workbench.cli.watching import FlowFile
from workbench.core.base.errors import FlowError, suggest
from workbench.core.base.figures import parse_duration, parse_size
from workbench.core.checkpoints.checkpointer import DEFAULT_SECONDS, Checkpoints
from workbench.core.checkpoints.store import DEFAULT_QUOTA
from workbench.core.engine.engine import DEFAULT_BATCH_ROWS, MAX_BATCH_ROWS
from workbench.core.flow.flow import MAX_K, MAX_RESPONSE_MS, Flow, Policy
from workbench.core.history.spill import MAX_SPILL_BYTES
from workbench.core.run.run import is_box_at_work
from workbench.gui.display import why_no_window
from workbench.plugins import discovery
from workbench.schema import flow_schema
from workbench.sharing.unpacking import is_archive

_COMMANDS = ("run", "check", "boxes", "convert", "schema", "prepare", "pack", "trust", "secret")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 1 if the run failed, and 2 if the flow or the call is wrong."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
    except FlowError as error:
        complain(error.problems)
        return WRONG
    except BrokenPipeError:  # as with `workbench boxes | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    if is_box_at_work():
        sys.stderr.flush()
        os._exit(status)
    return status


def _dispatch(arguments: list[str]) -> int:
    folders, arguments = _plugin_folders(arguments)
    if not arguments or not (arguments[0] in _COMMANDS or arguments[0].startswith("-")):
        if len(arguments) > 1:
            raise FlowError(f'unknown command "{arguments[0]}"{suggest(arguments[0], _COMMANDS)}')
        return _open_window(arguments[0] if arguments else None, folders)
    options = _parser().parse_args(arguments)
    _install_plugins(folders)
    if options.command == "schema":
        print(json.dumps(flow_schema(CATALOG), indent=2))
        return 0
    if options.command == "prepare":
        return commands.prepare()
    if options.command == "boxes":
        print(reference.describe_box(options.name) if options.name else reference.list_boxes())
        return 0
    if options.command == "convert":
        return commands.convert(options.flow, options.out)
    if options.command == "secret":
        leave.secret(options.action, options.name, options.servers, in_clear=options.in_clear)
        return 0
    path = examples.locate(options.flow)
    if is_archive(path) and options.command in ("check", "pack"):
        with archives.unpacked_for_now(path) as unpacked:
            return _with_flow(options, unpacked)
    return _with_flow(options, archives.unpacked_beside(path) if is_archive(path) else path)


def _with_flow(options: argparse.Namespace, path: Path) -> int:
    flow = commands.with_settings(written := commands.load(str(path), []), options.set)
    if options.command == "pack":
        archives.pack_flow(flow, options.out, options.data)
        return 0
    is_watched = options.command == "run" and options.watch
    watched = FlowFile(path, partial(_saved, path, options.set)) if is_watched else None
    stranger = leave.stranger_in(written, path, flow)
    if options.command == "trust":
        leave.grant(flow, stranger, path)
        return 0
    if options.command == "check":
        return commands.check(leave.restrained(flow, stranger))
    if stranger:
        stranger = leave.ask(flow, stranger)
    if stranger and stranger.is_held_back(flow):
        flow = leave.restrained(flow, stranger)
    terms = flow.with_k(options.k).terms
    terms = terms._replace(
        policy=Policy(options.policy or terms.policy),
        respond_within_ms=options.respond_within or terms.respond_within_ms,
        memory=options.memory or terms.memory,
        shed=terms.shed if options.shed is None else options.shed,
    )
    return commands.run(
        replace(flow, terms=terms),
        records.Records(options.report, options.html, options.log, options.log_size, options.metrics),
        watched=watched,
        cluster=options.cluster,
        batch_rows=options.batch,
        checkpoints=_checkpoints(options),
        spill=options.spill,
        admit=stranger.admit if stranger else nullcontext,
    )


def _saved(path: Path, settings: Sequence[str]) -> Flow:
    """A watched flow as it is now. Nobody is there to give it more leave."""
    flow = commands.with_settings(written := commands.load(str(path), []), settings)
    return leave.restrained(flow, leave.stranger_in(written, path, flow)) if flow.from_archive else flow


def _checkpoints(options: argparse.Namespace) -> Checkpoints | None:
    if options.checkpoint is None:
        for name in (name for name in ("checkpoint_every", "checkpoint_quota", "afresh") if getattr(options, name)):
            raise FlowError(f"--{name.replace('_', '-')} needs --checkpoint")
        return None
    seconds, quota = options.checkpoint_every or DEFAULT_SECONDS, options.checkpoint_quota or DEFAULT_QUOTA
    return Checkpoints(options.checkpoint, seconds, quota, options.afresh)


def _plugin_folders(arguments: list[str]) -> tuple[list[Path], list[str]]:
    """And the other arguments. The option goes with every command and with none, so it is taken out first."""
    options, others = _plugin_parser().parse_known_args(arguments)
    for folder in (folder for folder in options.plugins if not folder.is_dir()):
        raise FlowError(f"--plugins takes a folder, and {folder} is not one")
    return options.plugins, others


def _install_plugins(folders: list[Path]) -> None:
    discovery.install(found := discovery.discover(folders))
    for problem in found.problems:
        print(f"warning: a plug-in was left out: {plain(problem)}", file=sys.stderr)


def _open_window(name: str | None, plugins: list[Path]) -> int:
    if name is not None and not is_archive(Path(name)):
        commands.load(name, [])
    if reason := why_no_window():
        if name is not None:
            raise FlowError(f"{reason} To run the flow without a window: workbench run {name}")
        print(f'{reason}\nRunning the example "{examples.FIRST}" in the terminal instead.', file=sys.stderr)
        return commands.run(commands.load(examples.FIRST, []))
    from workbench.gui.app import open_window

    return open_window(None if name is None else examples.locate(name), plugins=plugins, prepares=True)


def _plugin_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="workbench", add_help=False, allow_abbrev=False)
    parser.add_argument(
        "--plugins", action="append", default=[], type=Path, metavar="DIR", help="a folder of plug-ins; repeatable"
    )
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="workbench",
        usage="workbench [FLOW]\n       workbench {run,check,boxes,convert,schema,prepare,pack,trust,secret} ...",
        parents=[_plugin_parser()],
        description="Mine data streams. Without a command, opens the window.",
        epilog=f"FLOW is a flow file, MMDL text or an example: {', '.join(examples.examples())}.",
    )
    parser.add_argument("--version", action="version", version=version("stream-mining-workbench"))
    subparsers = parser.add_subparsers(dest="command", required=True, prog="workbench")
    run = subparsers.add_parser("run", help="run a flow without a window", allow_abbrev=False)
    check = subparsers.add_parser("check", help="validate a flow, and list the files and addresses that it would touch")
    trust = subparsers.add_parser("trust", help="list what a flow from elsewhere would touch, and give it leave")
    pack = subparsers.add_parser("pack", help="make an archive of a flow, to share")
    for command in (run, check, trust, pack):
        command.add_argument("flow", metavar="FLOW", help="a flow file, an archive, or the name of an example")
        command.add_argument(
            "--set", action="append", default=[], metavar="BOX.PARAM=VALUE", help="change a parameter; repeatable"
        )
    pack.add_argument("out", metavar="OUT", type=Path, help="the archive to write, such as flow.zip")
    pack.add_argument("--data", choices=("none", "sample", "all"), default="none", help="the rows to include (none)")
    delay = run.add_mutually_exclusive_group()
    delay.add_argument("--k", type=_whole(0, MAX_K), metavar="N", help="time steps of delay to trade for queue memory")
    delay.add_argument(
        "--respond-within", type=_whole(1, MAX_RESPONSE_MS), metavar="MS", help="choose k to keep this response time"
    )
    run.add_argument("--policy", choices=list(map(str, Policy)), help="one pool of k tickets, or a quota for each box")
    run.add_argument(
        "--batch",
        type=_whole(1, MAX_BATCH_ROWS),
        default=DEFAULT_BATCH_ROWS,
        metavar="ROWS",
        help="the most rows in a batch (%(default)s)",
    )
    run.add_argument("--memory", type=_size, metavar="SIZE", help="the queue budget, as 64MB (the flow's, or 1GB)")
    run.add_argument("--shed", action=argparse.BooleanOptionalAction, help="sample rows when the flow cannot keep up")
    run.add_argument("--report", type=Path, metavar="FILE", help="write the run's figures there, as JSON")
    run.add_argument("--html", type=Path, metavar="FILE", help="write the run's charts and results there, as one page")
    _add_unattended(run)
    subparsers.add_parser("boxes", help="list the boxes, or describe one").add_argument(
        "name", nargs="?", metavar="NAME"
    )
    convert = subparsers.add_parser("convert", help="turn MMDL text into a flow file, or a flow file into MMDL text")
    convert.add_argument("flow", metavar="IN", help="a .mmdl or .json file, or the name of an example")
    convert.add_argument("out", metavar="OUT", type=Path, help="the file to write: .json or .mmdl")
    subparsers.add_parser("schema", help="print a JSON Schema for flow files")
    subparsers.add_parser("prepare", help="compile every box now, on all cores, so that no run has to wait")
    _add_secret(subparsers.add_parser("secret", help="set, list or remove the secrets that flows refer to by name"))
    return parser


def _add_secret(secret: argparse.ArgumentParser) -> None:
    secret.set_defaults(name="", servers=None, in_clear=False)
    actions = secret.add_subparsers(dest="action", required=True)
    setting = actions.add_parser("set", help="store a secret, which is typed or comes on standard input")
    setting.add_argument("--for", dest="servers", metavar="HOST:PORT", help="the server that a password is for")
    setting.add_argument("--in-clear", action="store_true", help="let it leave this machine unencrypted")
    for action in (setting, actions.add_parser("remove", help="forget a secret")):
        action.add_argument("name", metavar="NAME")
    actions.add_parser("list", help="list the secrets' names, and what each is for")


def _add_unattended(run: argparse.ArgumentParser) -> None:
    add = run.add_argument_group("unattended, and on several machines").add_argument
    add("--checkpoint", type=Path, metavar="DIR", help="save checkpoints there, and resume if it holds one")
    add("--checkpoint-every", type=_duration, metavar="TIME", help="as 10s, the default, or 5min")
    add("--checkpoint-quota", type=_size, metavar="SIZE", help="the most disk that checkpoints may take (10GB)")
    add("--afresh", action="store_true", help="discard the checkpoints in DIR, and start from the beginning")
    add("--spill", type=_size, default=MAX_SPILL_BYTES, metavar="SIZE", help="the most disk for queues (20GB)")
    add("--log", type=Path, metavar="FILE", help=f"add events and figures to this file, and rotate it over {LOG_FILES}")
    add("--log-size", type=_size, default=LOG_BYTES, metavar="SIZE", help="of each log file (10MB)")
    add("--watch", action="store_true", help="apply each valid save of the flow file to the running flow")
    add("--metrics", type=_address, metavar="[HOST:]PORT", help="serve /metrics and /health, by default on loopback")
    add("--cluster", metavar="local:N|ADDRESS", help="run on N new Dask workers, or on those of a Dask scheduler")


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65_535:
        raise argparse.ArgumentTypeError(f"must be a port such as 9464, or a host and a port, not {text}")
    return host.strip("[]") or "127.0.0.1", int(port)


def _duration(text: str) -> float:
    if not (seconds := parse_duration(text) or parse_duration(f"{text} s")):
        raise argparse.ArgumentTypeError(f"must be a time such as 10s or 5min, not {text}")
    return seconds


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,12}", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least:,} to {most:,}, not {text}")
        return int(text)

    return parse


def _size(text: str) -> int:
    if not (size := parse_size(text)):
        raise argparse.ArgumentTypeError(f"must be a size such as 64MB, not {text}")
    return size
