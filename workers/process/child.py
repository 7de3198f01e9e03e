"""What runs inside a place's process."""

from __future__ import annotations

import ctypes
import dataclasses
import hashlib
import multiprocessing
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Any

from crossplace.kernels.case import Case
from crossplace.kernels.file_versions import FileVersion
from crossplace.kernels.user_files import put_neighbours_first
from crossplace.workers.errors import format_exception, is_test_skip, message_of, skip_reason
from crossplace.workers.frameworks.environment import prepare_environment
from crossplace.workers.frameworks.installed import DISTRIBUTIONS
from crossplace.workers.place import Outcome, Place, PlaceDescription, Unavailable
from crossplace.workers.process import lifetime, loaded_files
from crossplace.workers.process.handover import Handover
from crossplace.workers.process.other_interpreter import OtherInterpreter
from crossplace.workers.registry import PlaceSpec

_MOST_NAMED = 8  # of the files that a kernel file imports


class SharedState(ctypes.Structure):
    """It is in shared memory, so the supervisor can read it after a crash."""

    _fields_ = (
        ("pid", ctypes.c_int),  # of the newest process
        ("caller", ctypes.c_int),  # of the process that took the present call
        ("position", ctypes.c_int),  # of the case in hand
    )


_shared: SharedState
_handover: Handover | None


def prepare(shared: SharedState, handover: Handover | None = None) -> None:
    global _shared, _handover
    _shared, _handover, shared.pid = shared, handover, os.getpid()
    lifetime.end_with_parent()
    os.dup2(2, 1)  # whatever a kernel prints, even from C, stays out of `--json`
    # As in a script of its own. Under "spawn", a library's locks would be reported as leaked when the place is ended.
    multiprocessing.set_start_method(None, force=True)
    # In the checkout, `kernels` would hide Hugging Face's package of that name.
    sys.path[:] = [entry for entry in sys.path if not Path(entry or ".", "kernels", "declare.py").exists()]
    prepare_environment()


def answer(function: Callable[..., Any], *args: Any) -> tuple[Any, list[FileVersion]]:
    """Give the function's result, and the user's files that were first read for it."""
    _shared.caller = os.getpid()
    return function(*args), loaded_files.take()


@cache
def _opened(spec: PlaceSpec, version: str) -> tuple[Place | None, PlaceDescription]:
    try:
        place = _open(spec, version)
        description = place.describe(spec.name)
    except BaseException as error:
        if isinstance(error, Unavailable) or is_test_skip(error):
            return None, PlaceDescription(spec.name, False, message_of(error))
        return None, PlaceDescription.of_failed_start(spec.name, f"it fails to start: {format_exception(error)}")
    return place, _with_imports(description, spec.path) if spec.path and not spec.python else description


def _open(spec: PlaceSpec, version: str) -> Place:
    if spec.python:
        return OtherInterpreter(spec, spec.python, version)
    if spec.path or spec.name.partition(":")[0] in DISTRIBUTIONS:  # the other places start no process
        lifetime.end_subprocesses_with_this_one()
    if spec.path and spec.path.lower().endswith(".py"):
        loaded_files.start_recording()
        put_neighbours_first(spec.path)
    return spec.open(version)


def _with_imports(description: PlaceDescription, path: str) -> PlaceDescription:
    """The hash of what ran covers the user's code that the file read as it started."""
    files = sorted((Path(f.path).name, f.digest) for f in loaded_files.so_far() if f.digest and f.path != path)
    if not files:
        return description
    together = " ".join([description.ran["sha256"], *sorted(digest for _, digest in files)])
    names = list(dict.fromkeys(ascii(name)[1:-1] for name, _ in files))
    listed = ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    ran = description.ran | {"sha256": hashlib.sha256(together.encode()).hexdigest(), "imports": listed}
    return dataclasses.replace(description, ran=ran)


def describe(spec: PlaceSpec, version: str) -> PlaceDescription:
    return _opened(spec, version)[1]


def run_all(spec: PlaceSpec, version: str, cases: Sequence[Case], time_limit: float) -> list[Outcome]:
    """Run cases up to the first error. An alarm, which no handler catches, ends the process if a case hangs."""
    _opened(spec, version)  # before the clock starts, in a process that replaces a crashed one
    outcomes: list[Outcome] = []
    for _shared.position, case in enumerate(cases):
        started = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, time_limit)
        outcomes.append(_run(spec, version, case))
        signal.setitimer(signal.ITIMER_REAL, 0)
        outcomes[-1].seconds = time.perf_counter() - started
        if outcomes[-1].errors:
            break
    for tensor in (tensor for case in cases for tensor in case.tensors.values()):
        tensor.values = None  # the pool holds on to a task until the next one comes
    if _handover:
        _handover.put(outcomes)
    return outcomes


def _run(spec: PlaceSpec, version: str, case: Case) -> Outcome:
    place, description = _opened(spec, version)
    if place is None:  # this process replaces one that did start
        return Outcome().fail(0, description.reason)
    if case.program.opaque and not description.opaque:
        return Outcome().skip(0, "this op has no formula, so only its own kernel file can run it")
    try:
        if lack := description.lacks_for(case):
            return Outcome().skip(0, lack)
        return _given_back(case, place.run(case))
    except BaseException as error:  # a real Ctrl-C is ignored here, so even KeyboardInterrupt is the kernel's own
        reason = skip_reason(error)
        return Outcome().skip(0, reason) if reason else Outcome().fail_with(0, error)


def _given_back(case: Case, outcome: Outcome) -> Outcome:
    """Whatever a sampled case's place has left whole stays in this process."""
    for name, result in list(outcome.tensors.items()) if case.rows else ():
        outcome.tensors[name] = taken = case.given_back(name, result)
        whole = case.traced.results[name].shape
        if taken is None or taken.shape != case.rows.shape(name, whole):  # type: ignore[union-attr]
            del outcome.tensors[name]
            outcome.faults[name] = "wrong_shape", f"the shape is {list(result.shape)}, but should be {list(whole)}"
    return outcome


def serve(questions: BufferedReader, answers: BufferedWriter) -> None:
    """Run in another interpreter: describe the place, then answer cases until the pipe closes."""
    prepare(SharedState())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    spec, version = pickle.load(questions)
    reply = answer(describe, spec, version)
    while True:
        pickle.dump(reply, answers)
        answers.flush()
        if not questions.peek(1):
            return
        reply = answer(run_all, spec, version, [pickle.load(questions)], 0)  # the parent enforces the time limit
