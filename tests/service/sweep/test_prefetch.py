"""References computed in other processes change nothing but the time."""

import gc
import itertools
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import psutil
import pytest

from crossplace.kernels.budget.value import Uncertain
from crossplace.kernels.catalogue import find_op
from crossplace.kernels.choices import Choices
from crossplace.kernels.generate.case_spec import drawn
from crossplace.kernels.generate.planner import Planner
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.sweep import prefetch
from crossplace.service.sweep.prefetch import batches_of, reference_pool


def traced_cases(op="softmax"):
    return Planner(find_op(op), "float32", 2, None, "quick", 0).traced_cases()


@pytest.fixture
def started(monkeypatch):
    """Batches of one case each, and the process that works ahead for them."""
    monkeypatch.setattr(prefetch, "cores", lambda: 2)
    monkeypatch.setattr(prefetch, "_WORTH_STARTING", 0)
    monkeypatch.setattr(prefetch, "_BATCH", 1)
    reference_pool.close()
    next(batches_of(traced_cases())).prepare()
    yield reference_process()
    reference_pool.close()


def reference_process():
    reference_pool._started.result()
    (pid,) = reference_pool._processes._processes
    return psutil.Process(pid)


def assert_as_if_alone(made):
    alone = list(drawn(traced_cases()))
    trials = [trial for batch in made for trial in batch.trials]
    assert [trial.traced_case.spec for trial in trials] == [traced_case.spec for traced_case, _ in alone]
    for trial, (_, case) in zip(trials, alone):
        np.testing.assert_equal(trial.oracle.expected, Oracle(case).expected)


def test_another_process_gives_the_same_references_in_the_same_order(started):
    made = list(batches_of(traced_cases()))
    for batch in made:
        batch.prepare()
    assert made[0].trials[0].oracle.expected["out"].value is made[0].references.result()[0]["out"].value
    assert_as_if_alone(made)


def test_a_broadcast_case_has_the_same_bits_after_travelling():
    planned = Planner(find_op("matmul"), "float64", 1, None, "normal", 0).traced_cases()
    cases = [case for _, case in drawn(s for s in planned if "broadcast" in s.spec.decisions.values())]
    assert cases
    for case in cases:
        np.testing.assert_equal(Oracle(pickle.loads(pickle.dumps(case))).expected, Oracle(case).expected)


def test_a_process_that_is_killed_loses_no_reference_and_is_replaced(started):
    started.suspend()
    coming = batches_of(traced_cases())
    made = [next(coming)]
    started.kill()
    made[0].prepare()
    assert made[0].references.exception()
    for batch in coming:
        batch.prepare()
        made.append(batch)
    assert_as_if_alone(made)
    assert reference_process() != started


def test_the_process_does_not_outlive_a_sweep_that_is_killed():
    script = """
        import time
        from crossplace.service.sweep import prefetch
        prefetch.cores, found = lambda: 2, prefetch.reference_pool
        found.missed(1)
        found._started.result()
        print(*found._processes._processes, flush=True)
        time.sleep(60)
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE) as sweep:
        assert psutil.pid_exists(int(sweep.stdout.readline()))
        sweep.kill()
        assert sweep.communicate(timeout=30)[0] == b""  # the pipe closes only when every child has ended


def test_drawing_and_references_leave_no_array_for_the_garbage_collector():
    coming = traced_cases("layer_norm")
    gc.collect()
    gc.disable()
    try:
        for _, case in drawn(itertools.islice(coming, 5)):
            Oracle(case).prepare()
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert not [thing for thing in gc.garbage if isinstance(thing, Uncertain | Choices)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
