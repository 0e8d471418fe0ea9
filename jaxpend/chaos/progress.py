"""The progress bar of a map."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(pixels: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of pixels done. None shows it on a terminal."""
    if show is False or (show is None and importlib.util.find_spec("rich") is None):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    hidden = not (show or console.is_terminal or console.is_jupyter)
    with Progress(
        console=console, transient=not show, disable=hidden, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Mapping", total=pixels)
        yield lambda done: bar.update(task, completed=done)
