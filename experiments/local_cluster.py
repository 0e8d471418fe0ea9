"""A Dask cluster of processes on this machine."""

import contextlib
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[tuple[str, list[Any]]]:
    """Yield the address and the processes of a scheduler and its workers, on the loopback."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"tcp://127.0.0.1:{spare.getsockname()[1]}"
    lines = [f"scheduler --host {address} --no-dashboard --dashboard-address 127.0.0.1:0"]
    lines += [f"worker {address} --host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard"] * workers
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *line.split()], stderr=subprocess.DEVNULL)
        for line in lines
    ]
    try:
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
