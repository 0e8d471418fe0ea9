"""Send tiles to the workers of a Dask cluster. Each compiles for its own processor."""

import contextlib
import dataclasses
import functools
import logging
import pickle
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxpend._errors import Error, InputError
from jaxpend._version import __version__
from jaxpend.chaos.tiles import Job, Patch, Tile
from jaxpend.engines.base import Progress

if TYPE_CHECKING:
    from distributed import Client, Future

ANSWER_SECONDS = 20.0  # for the scheduler
WORKER_SECONDS = 600.0  # for a first worker, which may have to wait in a queue
_AHEAD = 3  # tiles on their way for each thread; more would only wait in memory
_LOOK_SECONDS = 1.0
_compiling = threading.Lock()


@contextlib.contextmanager
def connected(client: "Client | str") -> Iterator["Client"]:
    """Yield a client, given one or a scheduler's address."""
    try:
        import distributed
    except ImportError:
        raise InputError('A cluster needs the dask extra: pip install ".[dask]".') from None
    if isinstance(client, distributed.Client):
        yield client
        return
    if not isinstance(client, str):
        raise InputError("client must be a distributed.Client, or a scheduler's address.")
    try:
        own = distributed.Client(client, timeout=ANSWER_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {client}. Start one with `dask scheduler`, and give the "
            "address that it prints."
        ) from error
    try:
        yield own
    finally:
        log = logging.getLogger("distributed.client")
        log.disabled = True  # it would add a traceback about a scheduler that is gone
        with contextlib.suppress(Exception):
            own.close(timeout=2)
        log.disabled = False


def spread(
    client: "Client", job: Job, tasks: Iterable[Patch], progress: Progress
) -> Iterator[tuple[int, Tile]]:
    """Yield each task's number and its tile, as they arrive. Dask repeats a lost worker's."""
    import cloudpickle

    sent = cloudpickle.dumps(dataclasses.replace(job, where=job.where._replace(threads=1)))
    waiting, running, done, capacity = list(enumerate(tasks))[::-1], {}, 0, _Capacity(client)
    arrived = threading.Event()
    try:
        while waiting or running:
            room = _AHEAD * capacity.threads() - len(running)
            for k, task in (waiting.pop() for _ in range(min(room, len(waiting)))):
                future = client.submit(_work, __version__, sent, task, pure=False)
                future.add_done_callback(lambda _: arrived.set())
                running[future] = k
            arrived.wait(_LOOK_SECONDS)
            arrived.clear()
            for future in [future for future in running if future.done()]:
                if (tile := _result(client, future)) is None:
                    break
                done += tile.arrays[0].size
                progress(done)
                yield running.pop(future), tile
    finally:
        for future in running:
            future.release()


class _Capacity:
    """Asks the scheduler now and then, which also shows that it still answers."""

    def __init__(self, client: Any) -> None:
        self.client, self.count = client, 0
        self.asked, self.worked = -float("inf"), time.monotonic()

    def threads(self) -> int:
        if (now := time.monotonic()) - self.asked >= _LOOK_SECONDS:
            try:
                ask = self.client.scheduler.ncores
                self.count = sum(self.client.sync(ask, callback_timeout=ANSWER_SECONDS).values())
            except Exception as error:
                raise _lost() from error
            self.asked, self.worked = now, now if self.count else self.worked
        if now - self.worked > WORKER_SECONDS:
            raise InputError(
                f"The cluster has had no worker for {WORKER_SECONDS:g} s. Start some with "
                "`dask worker ADDRESS`."
            )
        return self.count


def _lost() -> Error:
    return InputError("The Dask scheduler has stopped answering. Start it again, and then the map.")


def _result(client: Any, future: "Future") -> Tile | None:
    """Return None if it does not arrive: its worker may be lost, or the scheduler."""
    if future.cancelled():
        raise _lost()
    try:
        fetch = functools.partial(client.gather, future, asynchronous=True)
        return client.sync(fetch, callback_timeout=ANSWER_SECONDS)
    except TimeoutError:
        return None
    except Error:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
        raise InputError(
            f"A tile failed on the cluster ({cause}). Each worker needs this jaxpend, and any "
            "module that the system imports."
        ) from error


def _work(version: str, sent: bytes, task: Patch) -> Tile:
    if version != __version__:
        raise InputError(f"A worker has jaxpend {__version__}, not {version}. Install the same.")
    with _compiling:
        job = _compiled(sent, task.verify)
    return job.tile(task)


@functools.lru_cache(8)
def _compiled(sent: bytes, verify: bool) -> Job:
    """Return the job once a worker has compiled it, which its threads then need not each do."""
    with jax.enable_x64(True):  # or JAX would round the arrays among the parameters
        job: Job = pickle.loads(sent)
    job.brief().tile(Patch(np.ones(1), np.ones(1), verify))
    return job
