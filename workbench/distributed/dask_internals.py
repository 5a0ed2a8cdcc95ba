"""Every use of a part of Dask that it does not document. pyproject.toml caps Dask at the release that was tested.

Workers call each other through handlers on their own connections, as Dask's shuffle does, and so over its TLS.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

LOCAL_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
    "distributed.worker.daemon": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
"""The settings of a local cluster. None keeps Dask from setting that variable of the environment."""


def add_handler(worker: Any, route: str, handler: Callable[..., Awaitable[Any]]) -> None:
    worker.handlers[route] = handler


def remove_handler(worker: Any, route: str) -> None:
    worker.handlers.pop(route, None)


async def call_handler(worker: Any, address: str, route: str, **arguments: Any) -> Any:
    """From one worker, call a handler of the worker at `address`."""
    return await getattr(worker.rpc(address), route)(**arguments)


def as_frame(data: bytes) -> Any:
    """Wrap bytes for a handler's argument or result, so that they travel apart from the message and are not copied."""
    from distributed.protocol import to_serialize

    return to_serialize(data)


def event_loop_of(client: Any) -> asyncio.AbstractEventLoop:
    """Within this loop, the methods of a blocking client return coroutines."""
    return client.loop.asyncio_loop
