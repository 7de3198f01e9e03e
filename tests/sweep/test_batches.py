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

from crossplace.kernels.catalogue import find_op
from crossplace.kernels.sweep.planner import Planner
from crossplace.kernels.sweep.recipes import drawn
from crossplace.service.comparator.explain import Oracle
from crossplace.service.sweep import batches


def sketches(op="softmax"):
    return Planner(find_op(op), "float32", 2, None, "quick", 0).sketches()


@pytest.fixture
def started(monkeypatch):
    """Batches of one case each, and the process that works ahead for them."""
    monkeypatch.setattr(batches, "cores", lambda: 2)
    monkeypatch.setattr(batches, "_WORTH_STARTING", 0)
    monkeypatch.setattr(batches, "_BATCH", 1)
    with batches.Batches() as found:
        found.prepare(next(found.of(sketches())))
        found._started.result()
        (pid,) = found._processes._processes
        yield found, psutil.Process(pid)


def assert_as_if_alone(made):
    alone = list(drawn(sketches()))
    trials = [trial for batch in made for trial in batch.trials]
    assert [trial.sketch.recipe for trial in trials] == [sketch.recipe for sketch, _ in alone]
    for trial, (_, case) in zip(trials, alone):
        np.testing.assert_equal(trial.oracle.expected, Oracle(case).expected)


def test_another_process_gives_the_same_references_in_the_same_order(started):
    found, _ = started
    made = list(found.of(sketches()))
    for batch in made:
        found.prepare(batch)
    assert made[0].trials[0].oracle.expected["out"].value is made[0].references.result()[0]["out"].value
    assert_as_if_alone(made)


def test_a_broadcast_case_has_the_same_bits_after_travelling():
    planned = Planner(find_op("matmul"), "float64", 1, None, "normal", 0).sketches()
    cases = [case for _, case in drawn(s for s in planned if "broadcast" in s.recipe.decisions.values())]
    assert cases
    for case in cases:
        np.testing.assert_equal(Oracle(pickle.loads(pickle.dumps(case))).expected, Oracle(case).expected)


def test_a_process_that_is_killed_loses_no_reference(started):
    found, process = started
    process.suspend()
    coming = found.of(sketches())
    made = [next(coming)]
    process.kill()
    found.prepare(made[0])
    assert made[0].references.exception()
    for batch in coming:
        found.prepare(batch)
        made.append(batch)
    assert_as_if_alone(made)


def test_the_process_does_not_outlive_a_sweep_that_is_killed():
    script = """
        import time
        from crossplace.service.sweep import batches
        batches.cores, batches._WORTH_STARTING = lambda: 2, -1
        found = batches.Batches()
        found.prepare(batches.Batch([], None))
        found._started.result()
        print(*found._processes._processes, flush=True)
        time.sleep(60)
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE) as sweep:
        assert psutil.pid_exists(int(sweep.stdout.readline()))
        sweep.kill()
        assert sweep.communicate(timeout=30)[0] == b""  # the pipe closes only when every child has ended


def test_drawing_and_references_leave_no_array_for_the_garbage_collector():
    coming = sketches("layer_norm")
    gc.collect()
    gc.disable()
    try:
        for _, case in drawn(itertools.islice(coming, 5)):
            Oracle(case).prepare()
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert not {"Ball", "Choices"} & {type(thing).__name__ for thing in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
