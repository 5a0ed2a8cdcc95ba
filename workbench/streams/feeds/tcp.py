"""The read_tcp box."""

import os
import selectors
import socket
import struct
from contextlib import suppress
from functools import partial
from typing import Any

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.box.box import Ending, Site
from workbench.core.box.params import param
from workbench.streams.feeds.feed import Feed, FeedParams
from workbench.streams.sources.inbox import Inbox
from workbench.streams.sources.pieces import Piece

MAX_CLIENTS = 500
_PIECE_BYTES = 1 << 18
_RESET, _ORDERLY = (struct.pack("hh" if os.name == "nt" else "ii", is_on, 0) for is_on in (1, 0))
"""How a connection ends. An orderly end tells the client that its rows are safe, so a crash must not give one."""


class ReadTcpParams(FeedParams):
    port: int = param(
        9000, "The port to listen on. With 0, a free one is chosen.", least=0, most=65_535, role="address"
    )
    host: str = param(
        "127.0.0.1",
        "The address to listen on. With 0.0.0.0, anyone who can reach this machine can send.",
        role="address",
    )


class ReadTcp(Feed[ReadTcpParams]):
    """Listens on a TCP port for CSV or JSON lines.

    Several clients may send at once, each with or without a header. The columns are those of the first rows to come,
    or of `example`. There is no password and no encryption, so by default only this machine can connect.
    """

    name = "read_tcp"
    icon = "lan-connect"
    params_model = ReadTcpParams
    has_many_origins = True

    def __init__(self, params: ReadTcpParams, site: Site) -> None:
        super().__init__(params, site)
        if not params.host.strip():
            raise BoxError("host is empty; use 127.0.0.1 for this machine alone", "host")
        self.uses = [f"listens on {params.host}:{params.port}"]
        self.port = params.port
        self._server: Any = None

    def open(self) -> None:
        host = self.params.host
        try:
            self._server = socket.create_server(
                (host, self.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except (OSError, TypeError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            raise BoxError(
                f"cannot listen on {host}:{self.port}: {os.strerror(number) if number > 0 else error}", "port"
            ) from None
        self._server.setblocking(False)
        self.port = self._server.getsockname()[1]
        self._show(0)
        super().open()

    def close(self, ending: Ending) -> None:
        super().close(ending)
        if self._server is not None:
            self._server.close()

    def pump(self, inbox: Inbox) -> None:
        with self._server, selectors.DefaultSelector() as selector:
            selector.register(self._server, selectors.EVENT_READ)
            clients: dict[socket.socket, str] = {}
            try:
                while not inbox.closing.is_set():
                    for key, _ in selector.select(0.05):
                        if key.data is None:
                            self._accept(selector, clients, inbox)
                        elif not _relay(key.data, clients[key.data], inbox):
                            selector.unregister(key.fd)
                            del clients[key.data]
                        self._show(len(clients))
            finally:
                for client in clients:
                    client.close()

    def _accept(self, selector: selectors.BaseSelector, clients: dict[socket.socket, str], inbox: Inbox) -> None:
        try:
            client, address = self._server.accept()
        except OSError:  # it gave up already, or there is no descriptor to spare
            inbox.closing.wait(0.01)
            return
        if len(clients) >= MAX_CLIENTS:
            self.notes["clients"] = f"Turned clients away, because {MAX_CLIENTS} were connected."
            client.close()
            return
        client.setblocking(True)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
        clients[client] = f"{address[0]}:{address[1]}"
        selector.register(client, selectors.EVENT_READ, client)

    def _show(self, clients: int) -> None:
        self.link = f"{count(clients, 'client')} on {self.port}" if clients else f"listening on {self.port}"


def _relay(client: socket.socket, origin: str, inbox: Inbox) -> bool:
    """False once the client has gone."""
    try:
        data = client.recv(_PIECE_BYTES)
    except OSError:
        inbox.put(Piece(origin, b"", is_last=True, is_cut=True))
        client.close()
        return False
    inbox.put(Piece(origin, data, is_last=not data, receipt=None if data or not inbox.log else partial(_part, client)))
    if not data and not inbox.log:
        _part(client)
    return bool(data)


def _part(client: socket.socket) -> None:
    with client, suppress(OSError):
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _ORDERLY)
