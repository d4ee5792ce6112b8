"""A progress bar that appears only once a job has proved to be long."""

import time
from typing import Any, Self

_SECONDS_BEFORE_SHOWING = 2.0


class Progress:
    def __init__(self, description: str, total: int, enabled: bool) -> None:
        self._description, self._enabled = description, enabled
        self.total, self._done = total, 0
        self._next_drawing = time.monotonic() + _SECONDS_BEFORE_SHOWING
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def advance(self) -> None:
        self._done += 1
        self.show()

    def show(self, loglik: float | None = None) -> None:
        if not self._enabled or time.monotonic() < self._next_drawing:
            return
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}"),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
            )
            self._task = self._bar.add_task(self._description)
            self._bar.start()
        text = self._description + ("" if loglik is None else f" (log-likelihood {loglik:,.3f})")
        self._bar.update(
            self._task, description=text, completed=self._done, total=self.total, refresh=True
        )
        self._next_drawing = time.monotonic() + 0.2
