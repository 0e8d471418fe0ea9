"""Write a file or a folder so that it appears whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxpend._errors import InputError


def check_folder(path: Path) -> None:
    if not os.path.isdir(path.parent):
        raise InputError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: the folder cannot be written to. Choose another.")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a place to write beside `path`, and move it there if the block ends well."""
    target = path.resolve()  # write through a link, not over it
    try:
        with tempfile.TemporaryDirectory(
            prefix=".jaxpend-", dir=target.parent, ignore_cleanup_errors=True
        ) as scratch:
            new, old = Path(scratch, f"new{target.suffix}"), Path(scratch, "old")
            yield new
            _flush(new)
            try:
                if target.is_dir():  # a folder cannot be renamed over another
                    os.replace(target, old)
                elif target.exists():
                    shutil.copymode(target, new)
                os.replace(new, target)
            finally:
                if old.exists() and not target.exists():
                    os.replace(old, target)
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
