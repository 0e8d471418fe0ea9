"""Write a file or a folder so that it appears whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxpend._errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a place to write beside `path`, and move it there if the block ends well."""
    path = path.resolve()  # write through a link, not over it
    scratch = Path(tempfile.mkdtemp(prefix=".jaxpend-", dir=path.parent))
    new, old = scratch / f"new{path.suffix}", scratch / "old"
    try:
        yield new
        _flush(new)
        if path.is_dir():  # a folder cannot be renamed over another
            os.replace(path, old)
        elif path.exists():
            shutil.copymode(path, new)
        os.replace(new, path)
    finally:
        if old.exists() and not path.exists():
            os.replace(old, path)
        shutil.rmtree(scratch, ignore_errors=True)


def check_folder(path: Path) -> None:
    if not os.path.isdir(path.parent):
        raise InputError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: the folder cannot be written to. Choose another.")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield where to write, so that `path` appears whole or stays as it was."""
    try:
        with replacing(path) as new:
            yield new
    except OSError as error:
        raise _not_written(path, error) from error


@contextlib.contextmanager
def locked(store: Path) -> Iterator[None]:
    """Be the only writer of a store. The system drops the lock of a process that is killed."""
    target = store.resolve()
    file = target.with_name(f".{target.name}.lock")
    try:
        held = filelock.FileLock(file, blocking=False).acquire()
    except filelock.Timeout:
        raise InputError(
            f"{store} is being written by another job. Wait for that one, or choose another name."
        ) from None
    except OSError as error:
        raise _not_written(store, error) from error
    with held:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows removes it only on release
                file.unlink()


def _not_written(path: Path, error: OSError) -> InputError:
    cause = os.strerror(error.errno) if error.errno else error
    return InputError(f"{path} could not be written, and is as it was: {cause}.")


def _flush(path: Path) -> None:
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with open(file, "rb+") as handle:
                os.fsync(handle.fileno())
