"""How a service is doing, for Prometheus and for a health check."""

import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from workbench.core.base.errors import FlowError
from workbench.core.run.snapshot import BoxStatus, Phase, Snapshot, State

_STUCK_SECONDS = 120.0
"""A run publishes a snapshot between any two steps, so one that has not for this long is stuck in a step."""
_CLIENT_SECONDS = 10.0


class HealthServer(ThreadingHTTPServer):
    """Serves `/metrics` and `/health` from the latest snapshot, on threads of its own. Raises FlowError."""

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise FlowError(f"--metrics cannot listen on {host}:{port}: {error.strerror}") from None
        self._latest = Snapshot(), time.monotonic()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        threading.Thread(target=self.serve_forever, args=(0.05,), name="metrics", daemon=True).start()

    def show(self, snapshot: Snapshot) -> None:
        self._latest = snapshot, time.monotonic()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """A client that hangs up is no news."""

    def faults(self) -> list[str]:
        snapshot, shown_at = self._latest
        if snapshot.state is not State.RUNNING:
            return [*snapshot.faults, f"the run is {snapshot.state}"]
        waited = time.monotonic() - shown_at
        return [*snapshot.faults, *([f"a step has taken {waited:,.0f} s so far"] if waited > _STUCK_SECONDS else [])]

    def collect(self) -> Iterator[Metric]:
        snapshot, shown_at = self._latest
        snapshot = replace(snapshot, seconds=snapshot.seconds + time.monotonic() - shown_at)
        for name, help, value in (
            ("healthy", "1 if /health finds no fault", not self.faults()),
            ("k", "The k in force", snapshot.k),
            ("checkpoint_age_seconds", "Since the last checkpoint", snapshot.since(snapshot.saved_at)),
            ("last_row_age_seconds", "Since any source last gave a row", snapshot.since(snapshot.last_row_at)),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"workbench_{name}", help, value)
        yield CounterMetricFamily("workbench_rows", "Rows that the sources have given", snapshot.rows)
        yield CounterMetricFamily(
            "workbench_alerts", "Alerts shown", snapshot.alerts[-1].number if snapshot.alerts else 0
        )
        for name, help, figure in _BOX_FIGURES:
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"workbench_box_{name}", help, labels=["box"])
            for box, status in snapshot.boxes.items():
                if (value := figure(status, snapshot)) is not None:
                    family.add_metric([box], value)
            yield family


_BOX_FIGURES: tuple[tuple[str, str, Callable[[BoxStatus, Snapshot], float | None]], ...] = (
    ("rows_in_total", "Rows taken", lambda box, _: box.rows_in),
    ("rows_out_total", "Rows given on the first output", lambda box, _: box.rows_out),
    ("rejected_total", "Rows rejected", lambda box, _: box.rejected),
    ("late_total", "Rows that came late", lambda box, _: box.late),
    ("shed_total", "Rows shed to keep up", lambda box, _: box.shed),
    ("busy_seconds_total", "Time at work", lambda box, _: box.seconds),
    ("queued_rows", "Rows that wait for the box", lambda box, _: box.queued.rows),
    ("state_bytes", "Memory that the box keeps", lambda box, _: box.state_bytes),
    ("failed", "1 if the box has failed", lambda box, _: box.phase is Phase.FAILED),
    ("halted", "1 if another box's failure has halted it", lambda box, _: box.phase is Phase.HALTED),
    ("connected", "1 if the box has its connection", lambda box, _: box.is_connected),
    ("last_row_age_seconds", "Since the box last took a row", lambda box, run: run.since(box.last_row_at)),
)


class _Handler(BaseHTTPRequestHandler):
    server: HealthServer
    timeout = _CLIENT_SECONDS

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                self._answer(HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(self.server.registry))
            case "/health":
                faults = self.server.faults()
                body = json.dumps({"healthy": not faults, "faults": faults}).encode() + b"\n"
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE if faults else HTTPStatus.OK, "application/json", body)
            case _:
                self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"There are /metrics and /health.\n")

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        """Requests would crowd out the run's own lines."""

    def _answer(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
