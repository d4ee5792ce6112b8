"""Holding Ctrl-C back during a compiled call: Numba crashes if it comes as results are boxed."""

import ctypes
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

_sigaction = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *_: None
#: Room for any system's `struct sigaction`, which is only ever copied whole.
_Action = ctypes.c_char * 256
#: The user's handler, once for each call under way on the main thread.
_held: list[Any] = []


def _set_python_handler(handler: Any) -> None:
    """`signal.signal` alone would also remove a handler that a C library, like Polars, has set."""
    action = _Action()
    _sigaction(int(signal.SIGINT), None, action)
    signal.signal(signal.SIGINT, handler)
    _sigaction(int(signal.SIGINT), action, None)


def _watched[R](function: Callable[[], R], at_once: bool) -> R:
    if threading.current_thread() is not threading.main_thread() or (_held and not at_once):
        return function()
    present, pending = signal.getsignal(signal.SIGINT), []
    if not callable(present):
        return function()
    handler = _held[0] if _held else present

    def receive(*event: Any) -> None:
        pending.append(event)
        if at_once:
            handler(*event)
            pending.pop()

    _set_python_handler(receive)
    try:
        _held.append(handler)
        result = function()
    finally:
        _held.pop()
        _set_python_handler(present)
    if pending:
        handler(*pending[0])
    return result


def uninterrupted[R](function: Callable[..., R], *args: Any, **kwargs: Any) -> R:
    """Call a function, and only then handle a Ctrl-C that came in the meantime. Calls within it
    need no handler of their own, which costs as much as a small kernel."""
    return _watched(lambda: function(*args, **kwargs), at_once=False)


def surely_interrupted[R](function: Callable[..., R], *args: Any) -> R:
    """Call a function, and repeat a Ctrl-C that it swallowed, as LLVM's finalisers do."""
    return _watched(lambda: function(*args), at_once=True)
