"""Turns errors, warnings and signals into messages and exit statuses."""

import functools
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import typer

from seqgd.cli.flags import command_name, with_flags
from seqgd.errors import InputError, RunError, SeqgdWarning
from seqgd.utils.text import printable

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

_stop_asked = threading.Event()


def tell(message: str) -> None:
    """Print a line on standard error, with options spelt as flags."""
    with outliving_reader(sys.stderr):
        print(printable(with_flags(message)), file=sys.stderr)


@contextmanager
def outliving_reader(stream: TextIO) -> Iterator[None]:
    """Write to `stream`. If its reader has seen enough, as `head` does, the command goes on."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def stop_if_asked() -> None:
    """Raise `KeyboardInterrupt` if a signal has asked the command to stop.

    Python drops an interrupt that lands in a finalizer, so long loops ask again.
    """
    if _stop_asked.is_set():
        raise KeyboardInterrupt


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that only a bug ends in a traceback."""

    @functools.wraps(command)
    def guarded_command(**arguments: Any) -> None:
        command_name.set(command.__name__)
        try:
            with _signals(), _plain_warnings():
                _prepare_streams()
                with outliving_reader(sys.stdout):
                    command(**arguments)
                return
        except InputError as error:
            message, status = f"Error: {error}", BAD_INPUT
        except RunError as error:
            message, status = f"Error: {error}", FAILED
        except MemoryError:
            message, status = "Error: There is not enough memory for this data.", FAILED
        except KeyboardInterrupt as error:
            message, status = f"Interrupted. {error}".strip(), INTERRUPTED
        except OSError as error:
            message, status = f"Error: {error}", FAILED
        tell(message)
        raise typer.Exit(status)

    return guarded_command


@contextmanager
def _signals() -> Iterator[None]:
    """Make SIGTERM stop a run as Ctrl-C does."""

    def stop(*_: object) -> None:
        _stop_asked.set()
        raise KeyboardInterrupt

    _stop_asked.clear()
    main = threading.current_thread() is threading.main_thread()
    before = {kind: signal.signal(kind, stop) for kind in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield
    finally:
        for kind, handler in before.items():
            if handler is not None:
                signal.signal(kind, handler)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("default", SeqgdWarning)
        warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
        yield


def _prepare_streams() -> None:
    """Make a closed stream swallow text, and a console escape a character that it lacks."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, io.TextIOWrapper(io.BytesIO()))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
