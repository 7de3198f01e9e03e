import sys
import venv

import pytest

from crossplace.kernels.errors import Refused
from crossplace.workers.process.pool import Pool
from crossplace.workers.registry import parse_place

KERNELS = """
import os, signal, time
def tanh(x): os.kill(os.getpid(), signal.SIGSEGV)
def exp(x): time.sleep(1000)
def square(x): return x * x
"""


@pytest.fixture(scope="module")
def minimal_environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environments") / "minimal"
    venv.create(folder)
    return folder


def test_a_place_is_named_after_its_environment(minimal_environment):
    assert parse_place(f"Torch:cuda@{minimal_environment}").name == "torch:cuda@minimal"
    assert parse_place(f"old=jax@{minimal_environment}/bin/python").name == "old"
    with Pool([f"jax:eager@{minimal_environment}"]) as pool:
        assert parse_place(pool.argument_of("jax:eager@minimal")) == parse_place(f"jax:eager@{minimal_environment}")


@pytest.mark.parametrize(
    ("argument", "says"),
    [("torch@/no/such/python", "neither"), ("torch@", "PLACE@PYTHON"), (f"cpu=torch@{sys.executable}", "taken")],
)
def test_bad_arguments_are_refused(argument, says):
    with pytest.raises(Refused, match=says):
        parse_place(argument)


def test_another_interpreter_borrows_no_package_of_ours(check_on, minimal_environment):
    result = check_on(f"cpu@{minimal_environment}").results(op="tanh")["out"]
    assert result.verdict == "error" and "No module named" in result.detail and "scipy" in result.detail


def test_another_interpreter_that_crashes_or_hangs_is_replaced(check_on, tmp_path):
    (tmp_path / "mine.py").write_text(KERNELS)
    check = check_on(f"{tmp_path}/mine.py@{sys.executable}", time_limit=3)
    crash, hang, fine = (check.results(op=op, order=0)["out"] for op in ("tanh", "exp", "square"))
    assert (crash.cause, hang.cause, fine.verdict) == ("crash", "hang", "pass")
    assert "SIGSEGV" in crash.detail and fine.ran["interpreter"] == sys.executable
