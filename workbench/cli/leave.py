"""`workbench trust` and `workbench secret`, and the question that `run` asks about a stranger's flow."""

import getpass
import os
import re
import sys
from pathlib import Path

from workbench import examples
from workbench.catalog import catalog_of
from workbench.cli.terminal import plain
from workbench.core.base import secret_store
from workbench.core.base.errors import BoxError, FlowError, suggest
from workbench.core.base.secret_store import Secret
from workbench.core.box.box import CHECK, Occasion
from workbench.core.box.secrets import REFERENCE, Destination
from workbench.core.flow import trust
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.flow import Flow
from workbench.core.flow.trust import Stranger


def stranger_in(flow: Flow, path: Path, as_set: Flow) -> Stranger | None:
    """None for an example or the user's own flow. `as_set` is the flow with its `--set` options."""
    if path.resolve().parent == examples.FOLDER or trust.is_own(flow):
        return None
    catalog = catalog_of(flow)
    written = {(box, parameter.name, it) for box, parameter, it in flow.paths(catalog)}
    chosen = [Path(it) for box, parameter, it in as_set.paths(catalog) if (box, parameter.name, it) not in written]
    return Stranger(path.absolute(), tuple(chosen))


def restrained(flow: Flow, stranger: Stranger | None) -> Flow:
    return stranger.restrained(flow, catalog_of(flow)) if stranger else flow


def ask(flow: Flow, stranger: Stranger) -> Stranger:
    """At a terminal, ask for any leave that the flow lacks. Raises FlowError if the answer is no."""
    if not _is_attended():
        return stranger
    plan = _plan(restrained(flow, stranger))
    if plan.problems:
        return stranger._replace(was_not_asked=True)
    if asked := stranger.wants(plan):
        print(trust.QUESTION, *(f"  {plain(line)}" for line in asked.values()), sep="\n")
        try:
            answer = input("Allow and run? [y/N] ")
        except (EOFError, KeyboardInterrupt):
            answer = ""
        if answer.strip().lower() not in ("y", "yes"):
            raise FlowError("the flow was not run")
        trust.allow(stranger.path, asked)
        stranger.wants(plan)
    return stranger


def grant(flow: Flow, stranger: Stranger | None, path: Path) -> None:
    """`workbench trust`."""
    asked, harmless = (stranger or Stranger(path)).reach(_plan(restrained(flow, stranger)).checked())
    trust.allow(path, [*asked, *harmless])
    lines = ["It now has leave for this:", *(f"  {plain(line)}" for line in asked.values())]
    print("\n".join(lines) if asked else "It does nothing that needs leave.")


def set_secret(name: str, servers: str | None, *, in_clear: bool) -> None:
    """The value never comes as an argument, which other users could see."""
    if not secret_store.NAME.fullmatch(name):
        raise FlowError("a secret's name is up to 100 letters, digits, dots, hyphens and underscores")
    tied = () if servers is None else Destination.of(servers, is_encrypted=False).servers
    if not all(re.fullmatch(r"/.*|[^/@\s]+:[0-9]+", server) for server in tied):
        raise FlowError("--for takes HOST:PORT, or several with commas between")
    prompt = "Password: " if tied else "Address: "
    value = getpass.getpass(prompt) if sys.stdin.isatty() else sys.stdin.read().rstrip("\r\n")
    if not value:
        raise FlowError("the secret is empty; type it, or give it on standard input")
    if not tied and "://" not in value:
        raise FlowError("that is no address; for a password, say which server it is for, with --for HOST:PORT")
    with secret_store.changing() as secrets:
        secrets[name] = Secret(value, tied, in_clear)
    print(f"Flows can now use {REFERENCE}{name}.")


def secret(action: str, name: str = "", servers: str | None = None, *, in_clear: bool = False) -> None:
    """`workbench secret`."""
    try:
        if action == "set":
            set_secret(name, servers, in_clear=in_clear)
        elif action == "remove":
            with secret_store.changing() as secrets:
                if secrets.pop(name, None) is None:
                    raise FlowError(f'no secret "{name}"{suggest(name, secrets)}')
        else:
            for each, it in secret_store.stored().items():
                what = f"a password for {','.join(it.servers)}" if it.servers else "an address"
                print(plain(f"{each}: {what}{', which may go unencrypted' if it.in_clear else ''}"))
    except BoxError as error:
        raise FlowError(str(error)) from None


def _plan(flow: Flow) -> Plan:
    """The start of a file may not show all its columns, and without them the boxes after it say nothing."""
    plan = compile_flow(flow, catalog_of(flow), occasion=Occasion(seconds=0))
    return compile_flow(flow, catalog_of(flow), occasion=CHECK) if plan.problems else plan


def _is_attended() -> bool:
    """A run in a pipeline or in the background has nobody to answer it."""
    try:
        is_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
        return is_terminal and (os.name != "posix" or os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp())
    except OSError:  # the terminal is not its controlling one, so there is no background
        return True
