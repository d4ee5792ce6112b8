"""Running independent tasks through joblib, or on the Dask cluster that joblib is set to use."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any


class Pool:
    """Results come in order, and never depend on how many workers there are."""

    def __init__(self, n_jobs: int | None, threads: bool = False) -> None:
        self.n_jobs, self._threads, self._client = 1, threads, None
        if n_jobs != 1:
            import joblib

            self._client = getattr(joblib.parallel.get_active_backend()[0], "client", None)
            self.n_jobs = joblib.effective_n_jobs(n_jobs)

    @property
    def serial(self) -> bool:
        return self.n_jobs == 1 and self._client is None

    def share(self, value: Any) -> Any:
        """A stand-in for a large argument, so that it travels to a cluster once."""
        if self._client is None:
            return value
        # As the result of a task, unlike scattered data, it is rebuilt if its worker is lost.
        return self._client.submit(_unwrapped, _Opaque(value), pure=False)

    def starmap[R](
        self, function: Callable[..., R], tasks: Iterable[tuple[Any, ...]], brief: bool = False
    ) -> Iterator[R]:
        """`brief` tasks take milliseconds and free the GIL, so on one machine they use threads."""
        if self._client is not None:
            futures = [self._client.submit(function, *task, pure=False) for task in tasks]
            yield from (future.result() for future in futures)
        elif self.serial:
            yield from (function(*task) for task in tasks)
        elif brief:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(self.n_jobs) as threads:
                yield from threads.map(lambda task: function(*task), tasks)
        else:
            import joblib

            prefer = "threads" if self._threads else "processes"
            streams = joblib.parallel.get_active_backend()[0].supports_return_generator
            run = joblib.Parallel(
                self.n_jobs,
                return_as="generator" if streams else "list",
                prefer=prefer,
                max_nbytes=None,
            )
            yield from run(joblib.delayed(function)(*task) for task in tasks)


class _Opaque:
    """Keeps Dask from looking into, and rebuilding, a tuple or dataclass."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrapped(opaque: _Opaque) -> Any:
    return opaque.value
