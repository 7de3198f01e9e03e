"""One place in one warm process, which is replaced whenever it raises, crashes or hangs."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from typing import Any

from pebble import ProcessExpired, ProcessPool

from crossplace.kernels.case import Case
from crossplace.workers.place import Outcome, PlaceDescription, RunOptions
from crossplace.workers.process import child
from crossplace.workers.process.memory import MemoryWatch
from crossplace.workers.registry import PlaceSpec

_START_LIMIT = 300.0  # seconds to import a framework or compile a kernel, which no case should pay for
_PROCESS_ERRORS = (ProcessExpired, TimeoutError, MemoryError, BrokenExecutor)  # BrokenExecutor: it died before its task
_SPAWN = multiprocessing.get_context("spawn")


class Supervisor:
    def __init__(self, spec: PlaceSpec, time_limit: float, memory_limit: int | None = None) -> None:
        self.spec, self.time_limit = spec, time_limit
        # One thread owns the process: cases keep their order, and the child is killed if that thread ends.
        self._queue = ThreadPoolExecutor(1, f"place-{spec.name}")
        self._process: ProcessPool | None = None
        self._running: Future[Any] | None = None
        self._version = ""
        self._description: PlaceDescription | None = None
        self._closed = False
        self._position, self._pid = _SPAWN.RawValue("i"), _SPAWN.RawValue("i")
        self._memory = MemoryWatch(memory_limit, with_children=bool(spec.python))

    def describe(self) -> PlaceDescription:
        """This answers at once if the place has ever started and is unchanged, even while it hangs."""
        known = self._description
        busy = self._running is not None and not self._running.done()
        return known if known and (busy or not self.spec.path) else self._queue.submit(self._start).result()

    def glance(self) -> PlaceDescription:
        """Describe the place without starting a framework."""
        return (None if self._description else self.spec.unstarted()) or self.describe()

    def submit(self, cases: Sequence[Case], options: RunOptions) -> Future[list[Outcome]]:
        return self._queue.submit(self._run, cases, options)

    def close(self) -> None:
        self._closed = True
        self._queue.shutdown(wait=False, cancel_futures=True)
        if running := self._running:
            running.cancel()
        self._queue.shutdown()
        self._stop()

    def _call(self, function: Callable[..., Any], *args: Any, limit: float) -> Any:
        """A SIGKILL usually comes from outside, so it is the kernel's fault only if it happens again."""
        try:
            return self._call_once(function, *args, limit=limit)
        except (ProcessExpired, BrokenExecutor) as error:
            if getattr(error, "exitcode", -signal.SIGKILL) != -signal.SIGKILL or self._closed:
                raise
        self._stop()
        return self._call_once(function, *args, limit=limit)

    def _call_once(self, function: Callable[..., Any], *args: Any, limit: float) -> Any:
        if self._process is None:
            shared = [self._position, self._pid]
            self._process = ProcessPool(1, initializer=child.prepare, initargs=shared, context=_SPAWN)
        self._running = self._process.schedule(function, [self.spec, self._version, *args], timeout=limit)
        if self._closed:
            self._running.cancel()  # type: ignore[no-untyped-call]
        if self._memory.killed_during(self._running, self._pid):
            self._running.cancel()  # type: ignore[no-untyped-call]
            self._stop()
            raise MemoryError(f"it passed the memory limit of {self._memory.limit / 2**20:,.0f} MiB (memory_limit)")
        return self._running.result()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()  # type: ignore[no-untyped-call]
            process.join()
        self._pid.value = 0

    def _start(self) -> PlaceDescription:
        name = self.spec.name
        try:
            version = self.spec.version()
        except OSError as error:
            return PlaceDescription.of_failed_start(name, f"its file cannot be read: {error.strerror}")
        known = self._description
        if known and version == self._version and (self._process or not known.available):
            return known
        self._stop()
        self._version = version
        description: PlaceDescription
        try:
            description = self._call(child.describe, limit=max(_START_LIMIT, self.time_limit))
        except _PROCESS_ERRORS as error:
            description = PlaceDescription.of_failed_start(
                name, f"it fails to start: {describe_exit(error, _START_LIMIT)}"
            )
        if not description.available:
            self._stop()
        self._description = description
        return description

    def _run(self, cases: Sequence[Case], options: RunOptions) -> list[Outcome]:
        if options.fresh:
            self._stop()
        description = self._start()
        if not description.available:
            outcomes = not_run(description, len(cases))
        else:
            limit = min(options.time_limit or self.time_limit, self.time_limit)
            self._position.value = 0
            try:
                outcomes = self._call(child.run_all, cases, limit, limit=limit * len(cases) + _START_LIMIT)
                # An exception can leave a framework in a bad state, and after a GPU's fault every call fails.
                if outcomes[-1].errors and (options.restart_on_error or "cuda" in description.ran):
                    self._stop()
            except _PROCESS_ERRORS as error:
                if isinstance(error, BrokenExecutor):  # otherwise the pool has replaced the process already
                    self._stop()
                earlier = cases[: self._position.value]  # their results died with the process
                outcomes = self._run(earlier, options) if earlier else []
                if not any(outcome.errors for outcome in outcomes):
                    outcomes.append(
                        Outcome(ending="hang" if _hung(error) else "crash").fail(0, describe_exit(error, limit))
                    )
        for outcome in outcomes:
            outcome.description = description
        return outcomes


def not_run(description: PlaceDescription, count: int) -> list[Outcome]:
    """Give the outcomes of `count` cases on a place that is absent or broken."""
    if description.broken:
        return [Outcome(description=description).fail(0, description.reason)]
    return [Outcome(description=description).skip(0, description.reason) for _ in range(count)]


def _hung(error: Exception) -> bool:
    return isinstance(error, TimeoutError) or getattr(error, "exitcode", 0) == -signal.SIGALRM


def describe_exit(error: Exception, limit: float) -> str:
    if _hung(error):
        return f"it hung: no answer within the time limit of {limit:g} s"
    if isinstance(error, MemoryError):
        return str(error) or "it ran out of memory"
    if not isinstance(error, ProcessExpired):
        return "it crashed: its process was lost"
    if error.exitcode < 0:
        return f"it crashed with {signal.Signals(-error.exitcode).name} ({signal.strsignal(-error.exitcode)})"
    return f"it crashed: its process exited with status {error.exitcode}"
