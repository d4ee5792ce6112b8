"""A progress bar that appears only once a job has proved to be long."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Self

_SECONDS_BEFORE_SHOWING = 2.0
#: Told each new log-likelihood.
Report = Callable[[float], None] | None


class Progress:
    """It is plain text, which a notebook shows without widgets. A log file gets none."""

    def __init__(self, description: str, total: int, enabled: bool) -> None:
        self.total, self._bar = total, None
        if enabled and ("ipykernel" in sys.modules or sys.stderr.isatty()):
            from tqdm import tqdm

            self._bar = tqdm(
                desc=description,
                total=total,
                leave=False,
                delay=_SECONDS_BEFORE_SHOWING,
                mininterval=0.2,
                miniters=0,
                bar_format="{desc}: {bar:20} {n}/{total} {elapsed}{postfix}",
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def counted[R](self, results: Iterable[R]) -> Iterator[R]:
        for result in results:
            yield result
            if self._bar is not None:
                self._bar.n += 1
            self.show()

    def show(self, loglik: float | None = None) -> None:
        if self._bar is not None:
            self._bar.total = self.total
            self._bar.postfix = None if loglik is None else f"log-likelihood {loglik:,.3f}"
            self._bar.update(0)
