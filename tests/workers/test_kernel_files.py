"""Python kernel files, sound and faulty, each run in a process of its own."""

import hashlib

import numpy as np
import pytest

from crossplace import Refused
from crossplace.service.check.plan import plan_job
from crossplace.service.config import Limits
from crossplace.service.schemas.job import Job
from crossplace.workers.place import RunOptions

SOURCE = """
import functools, itertools, os, signal, time
import numpy as np

DTYPES = ["float32", np.float64]
calls = itertools.count()

def tanh(x): return np.tanh(x)
def tanh_grad(x, g): return g * (1 - np.tanh(x) ** 2)
def tanh_double_grad(x, g, a):
    y = np.tanh(x)
    return -2 * a * g * y * (1 - y * y), a * (1 - y * y)

def elementwise_mul(x, y): return x * y
def multiply_grad(x, y, g): return g * y, None
def multiply_double_grad(x, y, g, a, b): return b * g, a * g, a * y + b * x

def logged(function):
    return functools.wraps(function)(lambda *args, **attrs: function(*args, **attrs))

@logged
def sum(x, keepdim=False): return x.sum(keepdims=keepdim)

def square(x):
    if x.ndim == 3:
        raise NotImplementedError("no cubes")
    return x * x if x.flags.c_contiguous else x * 0 + x.strides[0]

def relu(x): return np.maximum(x, 0, out=x)
def abs(x): return np.abs(x).astype(np.float64)
def sqrt(x): return np.sqrt(x).ravel()
def log(x): return np.log(x), x
def exp(x): return np.nextafter(np.exp(x), 9) if next(calls) % 2 else np.exp(x)

def sigmoid(x): return 1 / (1 + np.exp(-x))
def sigmoid_grad(x, g):
    if x.size == 1: raise ValueError("the board is on fire")
    if x.size == 2: os.kill(os.getpid(), signal.SIGKILL)
    if x.size == 3: time.sleep(600)
    if x.size == 4: os._exit(7)
    if x.size == 5: raise SystemExit("goodbye")
    return g * sigmoid(x) * (1 - sigmoid(x))
"""


@pytest.fixture(scope="module")
def mine(check_on):
    return check_on("mine.py", SOURCE)


def of_size(n):
    return {"op": "sigmoid", "inputs": {"x": {"shape": [n]}}}


def test_orders_that_it_defines_are_judged_and_others_skipped(mine):
    results = mine(op="tanh", order=3).results
    assert {(r.place, r.order, r.verdict) for r in results} == {
        ("mine", k, "pass" if k < 3 else "skipped") for k in range(4)
    }
    assert "tanh_triple_grad" in results[-1].detail


@pytest.mark.parametrize(
    ("job", "why"),
    [
        ({"op": "tanh", "dtype": "float16"}, "float16"),
        ({"op": "gelu"}, "gelu"),
        ({"op": "sum", "attrs": {"axis": 0}}, "axis"),
        ({"op": "square", "inputs": {"x": [[[1]]]}}, "no cubes"),
        ({"inputs": {"x": 1}, "program": [{"op": "tanh", "in": ["x"], "out": ["y"]}], "fetch": ["y"]}, "programs"),
    ],
)
def test_what_it_lacks_is_skipped_or_an_error_if_required(mine, job, why):
    (skipped,), (required,) = mine(**job, order=0).results, mine(**job, order=0, require=["mine"]).results
    assert (skipped.verdict, required.verdict) == ("skipped", "error")
    assert why in skipped.detail and why in required.detail


def test_an_attribute_that_a_decorated_function_names_reaches_it(mine):
    assert mine.verdicts(op="sum", attrs={"keepdim": True}, order=0) == {"out": "pass"}


def test_arguments_keep_their_layout(mine):
    checked = mine(op="square", inputs={"x": {"shape": [3, 5], "layout": "strided"}}, order=0)
    assert (checked.tensors["mine"]["out"] == 40).all()


SAME_SHAPES = {"op": "multiply", "inputs": {"x": {"shape": [4]}, "y": {"shape": [4]}}}


def test_a_gradient_left_out_counts_as_zeros(mine):
    assert mine.verdicts(**SAME_SHAPES) == {"out": "pass", "x@grad": "pass", "y@grad": "fail"}


def test_a_frozen_inputs_cotangents_arrive_as_zeros(mine):
    verdicts = mine.verdicts(**SAME_SHAPES, no_grad_set=["Y"], order=2)
    assert verdicts == dict.fromkeys(["out", "x@grad", "x@grad2", "out@cot@grad2"], "pass")


def test_only_inputs_to_check_are_judged(mine):
    assert mine.verdicts(**SAME_SHAPES, inputs_to_check=["X"]) == {"out": "pass", "x@grad": "pass"}


@pytest.mark.parametrize(
    ("op", "cause"), [("relu", "overwritten_input"), ("abs", "wrong_dtype"), ("sqrt", "wrong_shape")]
)
def test_the_right_values_are_not_enough(mine, op, cause):
    assert [(r.verdict, r.cause) for r in mine(op=op, order=0).results] == [("fail", cause)]


def test_in_place_lets_it_overwrite(mine):
    assert mine(op="relu", order=0, in_place=True).verdict == "pass"


def test_too_many_results_are_an_error(mine):
    (result,) = mine(op="log", order=0).results
    assert result.verdict == "error" and "returned 2" in result.detail


def test_repeat_shows_results_that_differ_between_runs(mine):
    assert mine(op="exp", order=0).verdict == mine(op="tanh", repeat=3).verdict == "pass"
    assert [(r.verdict, r.cause) for r in mine(op="exp", order=0, repeat=2).results] == [("warn", "nondeterministic")]
    assert mine(op="exp", order=0, repeat=2, allow=["nondeterministic"]).verdict == "pass"


@pytest.mark.parametrize(
    ("size", "cause", "said"),
    [
        (1, "exception", "on fire (mine.py, line"),
        (2, "crash", "SIGKILL"),
        (4, "crash", "status 7"),
        (5, "exception", "goodbye"),
    ],
)
def test_a_place_that_dies_gives_an_error_and_is_restarted(mine, size, cause, said):
    results = mine.results(**of_size(size))
    assert (results["out"].verdict, results["x@grad"].verdict, results["x@grad"].cause) == ("pass", "error", cause)
    assert said in results["x@grad"].detail
    assert mine(**of_size(6)).verdict == "pass"


def test_a_hang_ends_at_the_time_limit_and_spares_other_places(check_on):
    impatient = check_on("mine.py", SOURCE, time_limit=2)
    results = impatient(**of_size(3), places=["mine", "cpu"]).results
    assert {(r.place, r.verdict, r.cause) for r in results if r.order} == {
        ("mine", "error", "hang"),
        ("cpu", "pass", None),
    }
    assert impatient(**of_size(6)).verdict == "pass"


def test_an_edited_file_is_picked_up_and_its_hash_recorded(check_on, tmp_path):
    file = tmp_path / "edited.py"
    file.write_text("def square(x:\n")
    edited = check_on(file)
    (broken,) = edited(op="square", order=0).results
    assert broken.verdict == "error" and "SyntaxError" in broken.detail
    for operator, verdict in (("+", "fail"), ("*", "pass")):
        file.write_text(f"def square(x): return x {operator} x\n")
        (result,) = edited(op="square", order=0).results
        assert (result.verdict, result.ran["sha256"]) == (verdict, hashlib.sha256(file.read_bytes()).hexdigest())


def test_a_file_cannot_take_a_built_in_places_name(check_on):
    with pytest.raises(Refused, match="rename"):
        check_on("CPU.py", "")


def test_against_a_place_says_which_is_nearer_the_reference(mine):
    result = mine.results(**SAME_SHAPES, against="cpu")["y@grad"]
    assert (result.verdict, result.nearer) == ("fail", "cpu")
    assert result.worst.want == np.float32(result.worst.want) != 0  # cpu's own value, not the reference's


def test_an_outcome_names_the_class_of_each_exception(check_on):
    check = check_on("raising.py", "def square(x): return x * x\ndef square_grad(x, g): raise KeyError('a: b')")
    case = plan_job(Job(op="square"), Limits(), []).case
    (outcome,) = check.pool.submit("raising", [case], RunOptions()).result()
    assert outcome.exception_types == {1: "KeyError"}


def test_dtypes_may_be_named_as_people_do(check_on):
    pool = check_on("named.py", "import numpy as np\nDTYPES = ['BF16', 'torch.half', np.dtype('f4'), np.float64]").pool
    assert pool.describe("named").dtypes == ("bfloat16", "float16", "float32", "float64")
