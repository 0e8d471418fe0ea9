"""The command line: arguments in, one library call, a report out.

JAX is imported only once a command runs, so that `--help` is instant.
"""

import _thread
import codecs
import io
import os
import sys
import threading
import warnings

import typer

from jaxpend._errors import Error
from jaxpend._text import in_ascii
from jaxpend.cli.commands import app
from jaxpend.cli.report import BAD_INPUT, FAILED, INTERRUPTED

_UNTIL_REPEATED = 0.05  # s, in which the main thread leaves the place that drops it


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit: 0 done, 1 the job failed, 2 bad input, 130 interrupted."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    codecs.register_error("jaxpend", _spell_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="jaxpend")
    usual_hook, sys.unraisablehook = sys.unraisablehook, _repeat_lost_interrupt
    try:
        app(arguments, prog_name="jaxpend")
    except Error as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(BAD_INPUT)
    except OSError as error:  # such as a full disk behind a redirection
        typer.echo(f"Error: {error}.", err=True)
        sys.exit(BAD_INPUT)
    except MemoryError:
        typer.echo("Error: the job ran out of memory. Ask for a smaller output.", err=True)
        sys.exit(FAILED)
    except KeyboardInterrupt:
        _leave_at_once()
    except SystemExit as stop:
        if stop.code == INTERRUPTED:  # Typer's answer to Ctrl-C
            _leave_at_once()
        raise
    finally:
        sys.unraisablehook = usual_hook


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return in_ascii(error.object[error.start : error.end]), error.end


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finalizer, or in JAX's hook on the collector."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(_UNTIL_REPEATED, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(lost)


def _leave_at_once() -> None:
    """Exit without waiting for a computation that XLA cannot cancel."""
    typer.echo("Interrupted.", err=True)
    sys.stdout.flush()
    os._exit(INTERRUPTED)
