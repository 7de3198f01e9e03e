"""One place in one warm process, which is replaced whenever it raises, crashes or hangs."""

from __future__ import annotations

import math
import multiprocessing
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pebble import ProcessExpired, ProcessPool

from crossplace.kernels.case import Case
from crossplace.kernels.file_versions import FileVersion
from crossplace.workers.place import Outcome, PlaceDescription, RunOptions
from crossplace.workers.process import child
from crossplace.workers.process.handover import Handover
from crossplace.workers.process.memory import MemoryWatch
from crossplace.workers.registry import DEFAULT_PLACES, PlaceSpec

_START_LIMIT = 300.0  # seconds to import a framework or compile a kernel, which no case should pay for
_WHOLE = 2**28  # elements
_PERIOD = 0.05  # seconds between looks at a process that is at work
_PROCESS_ERRORS = (ProcessExpired, TimeoutError, MemoryError, BrokenExecutor)  # BrokenExecutor: it died before its task
_SPAWN = multiprocessing.get_context("spawn")
_PROMPT_RETRIES = 5  # of a failed start, one for each run; later ones wait
_ABSENT_PAUSE = 60.0  # seconds
_BROKEN_PAUSE = 10  # times as long as the failed start took


@dataclass
class _Start:
    """One attempt to start the place."""

    version: str
    description: PlaceDescription
    files: dict[str, FileVersion] = field(default_factory=dict)  # the user's other code that it has read
    retry_at: float = 0.0


class Supervisor:
    def __init__(self, spec: PlaceSpec, time_limit: float, memory_limit: int | None = None) -> None:
        self.spec, self.time_limit = spec, time_limit
        # One thread owns the process: cases keep their order, and the child is killed if that thread ends.
        self._queue = ThreadPoolExecutor(1, f"place-{spec.name}")
        self._process: ProcessPool | None = None
        self._wanted: Future[Any] = Future()  # the answer that is being worked on
        self._last: _Start | None = None
        self._retries, self._next_look, self._closed = 0, 0.0, False
        self._shared: child.SharedState = _SPAWN.RawValue(child.SharedState)
        self._handover: Handover | None = None
        with suppress(OSError):  # no temporary folder can be written to
            self._handover = Handover()
        self._memory = MemoryWatch(memory_limit, with_children=bool(spec.python))

    def describe(self, *, for_run: bool = True) -> Future[PlaceDescription]:
        """The answer is there at once if the place has started and is unchanged, even while it hangs.

        A place that failed to start is tried again for a run, but only now and then for anything else.
        """
        if (last := self._last) and self._is_current(last) and not self._retry_is_due(last, for_run):
            answer: Future[PlaceDescription] = Future()
            answer.set_result(last.description)
            return answer
        return self._enqueue(lambda: self._start(for_run).description)

    def unstarted(self) -> PlaceDescription | None:
        """Describe a framework that has not run yet, without starting it."""
        return None if self._last else self.spec.unstarted()

    def submit(self, cases: Sequence[Case], options: RunOptions) -> Future[list[Outcome]]:
        """Cancelling the future ends the process, if the cases are running."""
        return self._enqueue(lambda: self._run(cases, options))

    def close(self) -> None:
        self._closed = True
        self._queue.shutdown()
        self._stop()
        if self._handover:
            self._handover.close()

    def _enqueue(self, work: Callable[[], Any]) -> Future[Any]:
        answer: Future[Any] = Future()  # it is never marked as running, so it can be cancelled until it is done
        try:
            self._queue.submit(self._work, work, answer)
        except RuntimeError:
            if not self._closed:
                raise
            answer.cancel()
        return answer

    def _work(self, work: Callable[[], Any], answer: Future[Any]) -> None:
        self._wanted, result, failure = answer, None, None
        try:
            self._stop_if_unwanted(in_call=False)
            result = work()
        except CancelledError:
            answer.cancel()
        except BaseException as error:
            failure = error
        self._wanted = Future()
        if self._handover:
            self._handover.clear()
        if answer.set_running_or_notify_cancel():
            answer.set_exception(failure) if failure else answer.set_result(result)

    def _stop_if_unwanted(self, *, in_call: bool) -> None:
        if self._closed or self._wanted.cancelled():
            if in_call:
                self._stop()
            raise CancelledError

    def _call(self, start: _Start, function: Callable[..., Any], *args: Any, limit: float) -> Any:
        """A SIGKILL usually comes from outside, so it is the kernel's fault only if it happens again."""
        try:
            return self._call_once(start, function, *args, limit=limit)
        except (ProcessExpired, BrokenExecutor) as error:
            if getattr(error, "exitcode", -signal.SIGKILL) != -signal.SIGKILL or self._closed:
                raise
        self._stop()
        return self._call_once(start, function, *args, limit=limit)

    def _call_once(self, start: _Start, function: Callable[..., Any], *args: Any, limit: float) -> Any:
        if self._process is None:
            given = [self._shared, self._handover]
            self._process = ProcessPool(1, initializer=child.prepare, initargs=given, context=_SPAWN)
        self._shared.caller = 0
        call = self._process.schedule(child.answer, [function, self.spec, start.version, *args], timeout=limit)
        while not wait([call], max(0, self._next_look - time.monotonic())).done:
            self._next_look = time.monotonic() + _PERIOD
            self._look_at(call)
        result, files = call.result()
        if files:
            start.files = {file.path: file for file in files} | start.files
        return result

    def _look_at(self, call: Future[Any]) -> None:
        self._stop_if_unwanted(in_call=True)
        if self._memory.kill_if_over(self._shared.pid):
            self._stop()
            raise MemoryError(f"it passed the memory limit of {self._memory.limit / 2**20:,.0f} MiB (memory_limit)")
        # The pool replaces a process that exits with 0, but never answers its call.
        if self._shared.caller not in (0, self._shared.pid) and not call.done():
            self._stop()
            raise ProcessExpired("it exited", code=0)  # type: ignore[no-untyped-call]
        # Nor does it answer once one of its own threads has died, which copying large tensors can cause.
        if self._process and not self._process.active and not wait([call], 1).done:
            self._stop()
            raise MemoryError("there is not enough memory to pass the tensors to it or back")

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()  # type: ignore[no-untyped-call]
            process.join()
        self._shared.pid = 0

    def _is_current(self, start: _Start) -> bool:
        try:
            return self.spec.version() == start.version and all(file.is_current() for file in start.files.values())
        except OSError:
            return False

    def _retry_is_due(self, start: _Start, for_run: bool) -> bool:
        if start.description.available:
            return False
        # Most jobs ask for `cuda`, on machines that will never have it too.
        usual = self.spec.name in DEFAULT_PLACES and not start.description.broken
        return (for_run and not usual and self._retries < _PROMPT_RETRIES) or time.monotonic() >= start.retry_at

    def _start(self, for_run: bool = True) -> _Start:
        last, began = self._last, time.monotonic()
        if not (last and self._is_current(last)):
            self._retries = 0
        elif self._retry_is_due(last, for_run):
            self._retries += for_run
        elif self._process or not last.description.available:
            return last
        self._stop()
        start = self._attempt()
        if start.description.available:
            self._retries = 0
        else:
            self._stop()
            pause = _BROKEN_PAUSE * (time.monotonic() - began) if start.description.broken else _ABSENT_PAUSE
            start.retry_at = time.monotonic() + pause
        self._last = start
        return start

    def _attempt(self) -> _Start:
        name = self.spec.name
        try:
            start = _Start(self.spec.version(), PlaceDescription(name))
        except OSError as error:
            return _Start("", PlaceDescription.of_failed_start(name, f"its file cannot be read: {error.strerror}"))
        try:
            start.description = self._call(start, child.describe, limit=max(_START_LIMIT, self.time_limit))
        except _PROCESS_ERRORS as error:
            why = describe_exit(error, _START_LIMIT)
            start.description = PlaceDescription.of_failed_start(name, f"it fails to start: {why}")
        return start

    def _run(self, cases: Sequence[Case], options: RunOptions) -> list[Outcome]:
        if options.fresh:
            self._stop()
        start = self._start()
        description = start.description
        if not description.available:
            outcomes = not_run(description, len(cases))
        else:
            limit = min(options.time_limit or self.time_limit, self.time_limit) * max(map(_slowness, cases), default=1)
            self._shared.position = 0
            try:
                outcomes = self._call(start, child.run_all, cases, limit, limit=limit * len(cases) + _START_LIMIT)
                if self._handover:
                    self._handover.take(outcomes)
                # An exception can leave a framework in a bad state, and after a GPU's fault every call fails.
                if outcomes[-1].errors and (options.restart_on_error or "cuda" in description.ran):
                    self._stop()
            except _PROCESS_ERRORS as error:
                if isinstance(error, BrokenExecutor):  # otherwise the pool has replaced the process already
                    self._stop()
                earlier = cases[: self._shared.position]  # their results died with the process
                outcomes = self._run(earlier, options) if earlier else []
                if not any(outcome.errors for outcome in outcomes):
                    outcomes.append(
                        Outcome(ending="hang" if _hung(error) else "crash").fail(0, describe_exit(error, limit))
                    )
        for outcome in outcomes:
            outcome.description = description
        return outcomes


def _slowness(case: Case) -> float:
    """The time limit suits a case that can be judged whole, so a sampled one gets as much more as it is larger."""
    return max(1, sum(math.prod(x.shape) for x in case.tensors.values()) / _WHOLE) if case.rows else 1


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
        name = next((known.name for known in signal.Signals if known == -error.exitcode), f"signal {-error.exitcode}")
        return f"it crashed with {name} ({signal.strsignal(-error.exitcode)})"
    return f"it crashed: its process exited with status {error.exitcode}"
