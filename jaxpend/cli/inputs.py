"""Keep a command from replacing a file that it reads."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxpend._errors import InputError

_watching: list[set[Path]] = []


def check_spared(outputs: Iterable[Path], inputs: Iterable[Path], what: str) -> None:
    """Raise if an output is one of the inputs, under any name, or a folder that holds one."""
    there = [path for path in outputs if os.path.exists(path)]
    read = [x.expanduser().resolve() for x in inputs if there and os.path.exists(x.expanduser())]
    for path in there:
        if any(path.samefile(place) for x in read for place in (x, *x.parents)):
            raise InputError(f"-o {path} would overwrite {what}. Choose another name.")


@contextlib.contextmanager
def files_read() -> Iterator[set[Path]]:
    """Collect the files that Python reads or imports in the block, as a user's script may."""
    _listen()
    _watching.append(files := set())
    modules = set(sys.modules)
    try:
        yield files
    finally:
        _watching.pop()
    # An import may open only the compiled copy.
    sources = (getattr(sys.modules[x], "__file__", None) for x in sys.modules.keys() - modules)
    files.update(Path(source) for source in sources if source)


@functools.cache
def _listen() -> None:
    def note(event: str, arguments: tuple[object, ...]) -> None:
        if event == "open" and _watching:
            path, _, flags = arguments
            reads = isinstance(flags, int) and not flags & os.O_WRONLY
            if reads and isinstance(path, str | os.PathLike):
                _watching[-1].add(Path(os.fsdecode(path)).absolute())

    sys.addaudithook(note)
