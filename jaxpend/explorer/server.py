"""Serve the explorer on the loopback interface."""

import contextlib
import errno
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from jaxpend._errors import InputError
from jaxpend.explorer.routes import application
from jaxpend.explorer.view import View

LOOPBACK = "127.0.0.1"
_MOST_CONNECTIONS = 64


@contextlib.contextmanager
def serving(home: View, command: Callable[[View], str], port: int = 0) -> Iterator[str]:
    """Serve in the background, and yield the page's address. Port 0 takes any that is free."""
    listener, worker = _listen(port), ThreadPoolExecutor(1)
    config = uvicorn.Config(
        application(home, command, worker),
        lifespan="off",
        ws="none",
        log_level="error",
        log_config=None,
        proxy_headers=False,
        limit_concurrency=_MOST_CONNECTIONS,
    )
    server = uvicorn.Server(config)
    # Off the main thread it leaves Ctrl-C alone, which then ends the command at once.
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
    finally:
        server.should_exit = True
    thread.join()  # not after Ctrl-C, which waits for no tile
    worker.shutdown()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
        raise InputError(
            f"Port {port} {cause}. Choose another with --port, or any free one with --port 0."
        ) from None
