"""What each field of a job does, and how a wrong one is refused."""

import numpy as np
import pytest

from crossplace import Refused

CPU = {"places": ["cpu"]}


def test_tensors_are_named_by_order(check):
    assert [(r.order, r.tensor) for r in check(op="tanh", order=3, **CPU).results] == [
        (0, "out"), (1, "x@grad"), (2, "x@grad2"), (2, "out@cot@grad2"),
        (3, "x@grad3"), (3, "out@cot@grad3"), (3, "x@grad@cot@grad3"),
    ]  # fmt: skip


def test_paddles_names_are_aliases(check):
    checked = check(
        op="MatMul_V2", attrs={"transpose_X": True}, inputs={"X": [[1, 2]], "Y": [[3]], "Out@COT": [[1], [1]]}, **CPU
    )
    assert checked.tensors["cpu"]["out"].tolist() == [[3], [6]]
    assert checked.tensors["cpu"]["y@grad"].tolist() == [[3]]


def test_inputs_are_rounded_before_the_reference_sees_them(check):
    checked = check(op="square", dtype="bfloat16", inputs={"x": [1 + 2**-9]}, **CPU)
    assert checked.tensors["reference"]["out"].tolist() == [1]


def test_output_names_chooses_what_is_judged_and_differentiated(check):
    checked = check(op="split", inputs={"x": [1, 2], "out1@cot": [5]}, output_names=["out1"], **CPU)
    assert {name: value.tolist() for name, value in checked.tensors["cpu"].items()} == {"out1": [2], "x@grad": [0, 5]}


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ({}, "fail"),
        ({"max_relative_error": 0.011}, "pass"),
        ({"max_relative_error": 0.009}, "fail"),
        ({"atol": 0.05}, "pass"),
        ({"atol": 0.03}, "fail"),
        ({"atol": 0.03, "rtol": 0.003}, "pass"),
    ],
)
def test_a_fixed_rule_decides_and_the_ratio_is_still_given(check, rule, verdict):
    result = check.recorded({"out": [4.04]}, op="square", inputs={"x": [2]}, **rule)["out"]
    assert result.verdict == verdict and result.budget_ratio > 1000
    assert (result.max_absolute_error, result.max_relative_error) == pytest.approx((0.04, 0.01), rel=1e-4)


def test_a_rule_that_zeros_would_meet_is_blind(check):
    assert check.results(op="tanh", atol=2, **CPU)["out"].blind


def test_against_a_place_an_relaxation_of_either_is_a_warning(check):
    for place, other in (("xpu", "cpu"), ("cpu", "xpu")):
        result = check.results(op="matmul", places=[place], against=other)["out"]
        assert (result.verdict, result.cause, result.nearer) == ("warn", "int16", "cpu")


def test_nothing_passes_against_a_place_that_skipped(check):
    assert check(op="tanh", dtype="float64", against="xpu", **CPU).verdict == "skipped"


def test_steps_carry_the_state(check):
    grads = np.random.default_rng(0).uniform(-1, 1, (5, 3))
    state = {"param": [1] * 3, "moment1": [0] * 3, "moment2": [0] * 3, "beta1_pow": [0.9], "beta2_pow": [0.999]}
    param, m, v, wanted = 1, 0, 0, []
    for t, g in enumerate(grads, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        param = param - 1e-3 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        wanted.append(param)
    job = {"op": "adam", "dtype": "float64", "inputs": state | {"grad": grads}, "steps": 5, "each_step": ["grad"]}
    checked = check(**job, **CPU)
    shown = checked.tensors["reference"]
    assert checked.verdict == "pass" and {len(drift.max_absolute_error) for drift in checked.drift} == {5}
    np.testing.assert_allclose(shown["param_out"], wanted[grads.tolist().index(shown["grad"].tolist())], rtol=1e-13)


def test_each_step_is_judged_alone_and_the_drift_is_reported(check_on):
    """The error of x ← x/y is one ulp at each step, and grows in a free run."""
    leaning = check_on("leaning.py", "import numpy as np\ndef divide(x, y): return np.nextafter(x / y, 9)")
    checked = leaning(op="divide", order=0, inputs={"x": [1], "y": [1]}, steps=40, carry={"x": "out"})
    assert checked.verdict == "pass"
    assert checked.drift[0].max_absolute_error == [n * 2.0**-23 for n in range(1, 41)]


def test_a_fault_at_a_later_step_is_found(check_on):
    tiring = check_on("tiring.py", "def add(x, y): return x + y * (x < 3)")
    (result,) = tiring(op="add", order=0, inputs={"x": [0], "y": [1]}, steps=4, carry={"x": "out"}).results
    assert (result.verdict, result.step) == ("fail", 3)


def shapes(**slots):
    return {"inputs": {name: {"shape": shape} for name, shape in slots.items()}}


@pytest.mark.parametrize(
    ("job", "field", "said"),
    [
        ({"op": "tahn"}, "op", "'tanh'"),
        ({"op": "tanh", "inputs": {"z": 1}}, "inputs.z", "x"),
        ({"op": "add", "inputs": {"x": 1}}, "inputs.y", "missing"),
        ({"op": "sum", "attrs": {"axes": 0}}, "attrs.axes", "'axis'"),
        ({"op": "sum", "attrs": {"axis": 2}}, "attrs.axis", "-2 to 1"),
        ({"op": "sum", "attrs": {"axis": []}}, "attrs.axis", ""),
        ({"op": "sum", "attrs": {"axis": [0, -2]}}, "attrs.axis", "twice"),
        ({"op": "sum", "attrs": {"axis": 0}, "inputs": {"x": 1}}, "attrs.axis", "0-d"),
        ({"op": "split", "attrs": {"sections": 4}}, "attrs.sections", "divide"),
        ({"op": "split", "attrs": {"sections": [-1, -1]}}, "attrs.sections", "add up"),
        ({"op": "conv2d", "attrs": {"groups": 4}}, "attrs.groups", "6 input channels"),
        ({"op": "conv2d", "attrs": {"strides": [0, 1]}}, "attrs.strides", ""),
        ({"op": "conv2d", "attrs": {"paddings": [1, 1, 1]}}, "attrs.paddings", ""),
        ({"op": "conv2d", "attrs": {"data_format": "CHWN"}}, "attrs.data_format", ""),
        ({"op": "group_norm", "attrs": {"groups": 3}}, "attrs.groups", "4 channels"),
        ({"op": "transpose", "attrs": {"perm": [0, 0, 1]}}, "attrs.perm", "once"),
        ({"op": "embedding", "attrs": {"padding_idx": 6}}, "attrs.padding_idx", "6 rows"),
        ({"op": "embedding", "inputs": {"ids": [-1], "w": [[1]]}}, "inputs.ids", "-1 is out of range"),
        ({"op": "embedding", "inputs": {"ids": [0.5], "w": [[1]]}}, "inputs.ids", "0.5"),
        ({"op": "gather_nd", "inputs": {"x": [1, 2], "index": [[-3]]}}, "inputs.index", "-3"),
        (
            {"op": "softmax_with_cross_entropy", "inputs": {"logits": [[1]], "label": [[1]]}},
            "inputs.label",
            "1 classes",
        ),
        ({"op": "layer_norm", **shapes(x=[2, 3], scale=[2], bias=[3])}, "inputs.scale", "[3]"),
        ({"op": "matmul", **shapes(x=[2, 3], y=[2, 3])}, "inputs", "inner sizes"),
        ({"op": "matmul", **shapes(x=[10**5, 1], y=[1, 10**5])}, "inputs", "max_elements"),
        ({"op": "tanh", "inputs": {"x": [1], "out@cot": [1, 2]}}, "inputs.out@cot", "[1]"),
        ({"op": "tanh", "inputs": {"x": [[1], [1, 2]]}}, "inputs.x.data", "equal length"),
        ({"op": "tanh", "inputs": {"x": np.array([{}])}}, "inputs.x.npy", "pickles"),
        ({"op": "tanh", "dtype": "int32"}, "dtype", "arithmetic"),
        ({"op": "adam", "order": 1}, "order", "gradient"),
        ({"op": "add", "no_grad_set": ["z"]}, "no_grad_set", "x, y"),
        ({"op": "add", "no_grad_set": ["x"], "inputs_to_check": ["x"]}, "inputs_to_check", "frozen"),
        ({"op": "tanh", "output_names": ["y"]}, "output_names", "out"),
        ({"op": "tanh", "allow": ["tf33"]}, "allow", "'tf32'"),
        ({"op": "tanh", "places": ["xpu:int8"]}, "places", "int16"),
        ({"op": "tanh", "places": ["kernels.py"]}, "places", "cpu"),
        ({"op": "tanh", "places": []}, "places", "empty"),
        ({"op": "tanh", "require": ["gpu"]}, "require", "cuda"),
        ({"op": "tanh", "against": "numeric", "order": 0}, "against", "order"),
        ({"op": "tanh", "steps": 2, "each_step": ["x"]}, "inputs.x", "steps"),
        ({"op": "sum", "steps": 2, "carry": {"x": "out"}}, "carry", "shape"),
        ({"op": "tanh", "recorded": {"board": {"x@grad2": 1}}}, "recorded.board.x@grad2", "order 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else value["op"],
)
def test_a_refusal_names_the_field_and_the_fix(check, job, field, said):
    with pytest.raises(Refused) as refusal:
        check(**job)
    assert refusal.value.field == field and said in refusal.value.message


def test_a_diagnosis_comes_with_the_code_of_each_pattern(check):
    x = np.arange(1, 41, dtype=np.float32)
    out = check.recorded({"out": np.where(x > 32, 0, x * x)}, op="square", inputs={"x": x}, order=0)["out"]
    assert [pattern.code for pattern in out.patterns] == ["zeros", "tail"]
    assert out.diagnosis == "the wrong elements are zero; only the tail is wrong: from index 32 of 40 on axis 0"


def test_a_job_that_gives_no_result_is_refused(check):
    with pytest.raises(Refused, match="no result"):
        check(op="aten.unbind", attrs={"dim": 0}, inputs={"self": {"shape": [0, 3]}})
