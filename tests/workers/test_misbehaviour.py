"""Whatever a kernel raises, returns or leaves running, it gets a verdict and the place goes on."""

import time

import numpy as np
import psutil
import pytest

from crossplace.service.check.plan import plan_job
from crossplace.service.config import Limits
from crossplace.service.schemas.job import Job
from crossplace.workers.place import RunOptions

SOURCE = """
import asyncio, os, signal, unittest
import numpy as np

class Mute(Exception):
    def __str__(self): raise RuntimeError

def helper():
    return np.ones(2).reshape(3)

def tanh(x):
    match x.size:
        case 1: raise KeyboardInterrupt
        case 2: raise asyncio.CancelledError
        case 3: return {"out": x}
        case 4: return (value for value in x)
        case 5: return np.array(["a"] * 5)
        case 6: __import__("pytest").skip("no board today")
        case 7: raise unittest.SkipTest("nor tomorrow")
        case 8: raise ValueError(os.fsdecode(b"caf\\xe9\\0"))
        case 9: raise NotImplementedError(os.fsdecode(b"caf\\xe9"))
        case 10: raise Mute
        case 11: os._exit(0)
        case 12: os.kill(os.getpid(), signal.SIGRTMIN + 1)
        case 13: helper()
    return np.tanh(x)
"""

HANGING = """
import os, pathlib, subprocess, time

def tanh(x):
    if x.size == 1:
        pids = [subprocess.Popen(["sleep", "3600"]).pid, os.fork() or time.sleep(3600)]
        pathlib.Path(__file__ + ".new").write_text(" ".join(map(str, pids)))
        os.rename(__file__ + ".new", __file__ + ".pids")
        time.sleep(3600)
    return x
"""


@pytest.fixture(scope="module")
def mine(check_on):
    return check_on("mine.py", SOURCE)


def of_size(n):
    return {"op": "tanh", "order": 0, "inputs": {"x": {"shape": [n]}}}


@pytest.mark.parametrize(
    ("size", "verdict", "said"),
    [
        (1, "error", "KeyboardInterrupt"),
        (2, "error", "CancelledError"),
        (3, "error", "returned a dict"),
        (4, "error", "returned a generator"),
        (5, "error", "returned an array of <U1"),
        (6, "skipped", "no board today"),
        (7, "skipped", "nor tomorrow"),
        (8, "error", r"ValueError: caf\udce9\x00"),
        (9, "skipped", r"caf\udce9"),
        (10, "error", "Mute"),
        (11, "error", "exited with status 0"),
        (12, "error", "crashed with signal"),
        (13, "error", "(mine.py, line 9)"),
    ],
)
def test_it_gets_a_verdict_that_can_be_written_down(mine, size, verdict, said):
    (result,) = mine(**of_size(size)).results
    assert result.verdict == verdict and said in result.detail
    assert verdict in result.model_dump_json()
    assert mine(**of_size(20)).verdict == "pass"


@pytest.mark.parametrize(
    ("source", "verdict", "said"),
    [
        ("raise KeyboardInterrupt", "error", "fails to start: KeyboardInterrupt"),
        ("import os; os._exit(0)", "error", "exited with status 0"),
        ("import pytest; pytest.importorskip('no_such_module')", "skipped", "no_such_module"),
    ],
)
def test_so_does_a_file_that_misbehaves_as_it_starts(check_on, source, verdict, said):
    (result,) = check_on("mine.py", source)(**of_size(1)).results
    assert result.verdict == verdict and said in result.detail


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", ["time limit", "cancel", "close"])
def test_a_hung_kernels_subprocesses_end_with_it(check_on, tmp_path, ending):
    (file := tmp_path / "hanging.py").write_text(HANGING)
    check, listed = check_on(file, time_limit=2 if ending == "time limit" else 3600), tmp_path / "hanging.py.pids"
    pending = check.pool.submit("hanging", [plan_job(Job(**of_size(1)), Limits(), []).case], RunOptions())
    while not listed.exists():
        time.sleep(0.05)
    if ending == "close":
        check.pool.close()
    elif ending == "cancel":
        assert pending.cancel()
    while any(running(int(pid)) for pid in listed.read_text().split()):
        time.sleep(0.05)
    assert pending.result()[0].ending == "hang" if ending == "time limit" else pending.cancelled()
    if ending != "close":
        assert check(**of_size(20)).verdict == "fail"


@pytest.mark.parametrize("failure", ["RuntimeError", "Unavailable"])
def test_a_place_that_failed_to_start_is_tried_again(check_on, tmp_path, failure):
    (busy := tmp_path / "busy").touch()
    source = "import os\nfrom crossplace.workers.place import Unavailable\n"
    source += f"if os.path.exists({str(busy)!r}): raise {failure}('the card is busy')\ndef square(x): return x * x"
    check = check_on("mine.py", source)
    assert "the card is busy" in check(op="square", order=0).results[0].detail
    busy.unlink()
    assert check(op="square", order=0).verdict == "pass"


def test_a_place_that_never_starts_is_not_tried_at_every_step(check_on, tmp_path):
    source = f"open({str(tmp_path / 'starts')!r}, 'a').write('x')\nimport pytest; pytest.skip(allow_module_level=True)"
    assert check_on("mine.py", source)(op="tanh", steps=30, places=["mine", "cpu"]).verdict == "pass"
    assert len((tmp_path / "starts").read_text()) < 10


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_large_results_come_back_whole_whatever_their_strides_and_after_a_crash(check_on, dtype):
    source = """
        import os
        DTYPES = ["float32", "bfloat16"]

        def relu(x):
            return os._exit(1) if len(x) == 3 else (x * (x > 0)).T.copy().T

        def relu_grad(x, g):
            return g * (x > 0)
    """
    check = check_on("large.py", source)
    for rows, verdict in ((1000, "pass"), (3, "error"), (700, "pass")):
        checked = check(op="relu", dtype=dtype, order=1, inputs={"x": {"shape": [rows, 999]}})
        assert checked.verdict == verdict
    x, cotangent = (checked.tensors["reference"][name] for name in ("x", "out@cot"))
    assert (checked.tensors["large"]["x@grad"] == np.where(x > 0, cotangent, 0)).all()
