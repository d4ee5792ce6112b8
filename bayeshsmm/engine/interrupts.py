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


def _set_python_handler(handler: Any) -> None:
    """`signal.signal` alone would also remove a handler that a C library, like Polars, has set."""
    action = _Action()
    _sigaction(int(signal.SIGINT), None, action)
    signal.signal(signal.SIGINT, handler)
    _sigaction(int(signal.SIGINT), action, None)


def uninterrupted[R](function: Callable[..., R], *args: Any, **kwargs: Any) -> R:
    """Call a function, and only then handle a Ctrl-C that came in the meantime."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        return function(*args, **kwargs)
    received: list[Any] = []
    _set_python_handler(lambda *event: received.append(event))
    try:
        return function(*args, **kwargs)
    finally:
        _set_python_handler(handler)
        if received:
            handler(*received[0])
