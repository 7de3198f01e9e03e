"""What runs inside a place's process."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import time
from collections.abc import Sequence
from functools import cache
from io import BufferedReader, BufferedWriter
from pathlib import Path

from crossplace.kernels.case import Case
from crossplace.workers.errors import format_exception
from crossplace.workers.place import Outcome, Place, PlaceDescription, Unavailable
from crossplace.workers.process.other_interpreter import OtherInterpreter
from crossplace.workers.registry import PlaceSpec

_PR_SET_PDEATHSIG = 1


_position: ctypes.c_int  # in shared memory, so that the supervisor can tell which case a crash was in


def prepare(position: ctypes.c_int, pid: ctypes.c_int | None = None) -> None:
    global _position
    _position = position
    if pid is not None:
        pid.value = os.getpid()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # never outlive the service
    os.dup2(2, 1)  # whatever a kernel prints, even from C, stays out of `--json`
    # As in a script of its own. Under "spawn", a library's locks would be reported as leaked when the place is ended.
    multiprocessing.set_start_method(None, force=True)
    # In the checkout, `kernels` would hide Hugging Face's package of that name.
    sys.path[:] = [entry for entry in sys.path if not Path(entry or ".", "kernels", "declare.py").exists()]


@cache
def _opened(spec: PlaceSpec, version: str) -> tuple[Place | None, PlaceDescription]:
    try:
        place = OtherInterpreter(spec, spec.python, version) if spec.python else spec.open(version)
    except Unavailable as absence:
        return None, PlaceDescription(spec.name, False, str(absence))
    except (Exception, SystemExit) as error:
        return None, PlaceDescription.of_failed_start(spec.name, f"it fails to start: {format_exception(error)}")
    return place, place.describe(spec.name)


def describe(spec: PlaceSpec, version: str) -> PlaceDescription:
    return _opened(spec, version)[1]


def run_all(spec: PlaceSpec, version: str, cases: Sequence[Case], time_limit: float) -> list[Outcome]:
    """Run cases up to the first error. An alarm, which no handler catches, ends the process if a case hangs."""
    _opened(spec, version)  # before the clock starts, in a process that replaces a crashed one
    outcomes: list[Outcome] = []
    for _position.value, case in enumerate(cases):
        started = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, time_limit)
        outcomes.append(_run(spec, version, case))
        signal.setitimer(signal.ITIMER_REAL, 0)
        outcomes[-1].seconds = time.perf_counter() - started
        if outcomes[-1].errors:
            break
    for tensor in (tensor for case in cases for tensor in case.tensors.values()):
        tensor.values = None  # the pool holds on to a task until the next one comes
    return outcomes


def _run(spec: PlaceSpec, version: str, case: Case) -> Outcome:
    place, description = _opened(spec, version)
    if place is None:
        return Outcome()
    if case.dtype not in place.dtypes:
        return Outcome().skip(0, f"{spec.name} has no {case.dtype}")
    if case.program.opaque and not description.opaque:
        return Outcome().skip(0, "this op has no formula, so only its own kernel file can run it")
    try:
        return place.run(case)
    except NotImplementedError as error:
        return Outcome().skip(0, str(error) or "not implemented")
    except (Exception, SystemExit) as error:
        return Outcome().fail_with(0, error)


def serve(questions: BufferedReader, answers: BufferedWriter) -> None:
    """Run in another interpreter: describe the place, then answer cases until the pipe closes."""
    prepare(ctypes.c_int())
    spec, version = pickle.load(questions)
    answer: PlaceDescription | Outcome = describe(spec, version)
    while True:
        pickle.dump(answer, answers)
        answers.flush()
        if not questions.peek(1):
            return
        (answer,) = run_all(spec, version, [pickle.load(questions)], 0)  # the parent enforces the time limit
