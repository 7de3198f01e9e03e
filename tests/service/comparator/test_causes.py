"""A cause is named only if the error looks like it, and it excuses only so much."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

MATMULS = """
    import numpy as np
    from ml_dtypes import bfloat16, float8_e4m3fn

    def matmul(x, y):
        a, b = x.astype("f4"), y.astype("f4")
        return ({body}).astype(x.dtype)

    def in_parts(a, b, parts):
        return sum((p @ q).astype(bfloat16) for p, q in zip(np.split(a, parts, 1), np.split(b, parts)))

    def held_in(dtype, a):
        return a.astype(dtype).astype("f4")
"""


def normal(*shape):
    return {"shape": list(shape), "fill": "normal"}


@pytest.fixture
def product(check_on):
    def judge(body, dtype="bfloat16"):
        check = check_on("mine.py", MATMULS.format(body=body))
        inputs = {"x": normal(40, 1536), "y": normal(1536, 48)}
        return check.results(op="matmul", order=0, dtype=dtype, inputs=inputs)["out"]

    return judge


@pytest.mark.parametrize(
    ("body", "dtype", "cause"),
    [
        ("in_parts(a, b, 4)", "bfloat16", "storage_sum"),
        ("in_parts(a, b, 96)", "bfloat16", "storage_sum"),
        ("held_in(bfloat16, a) @ held_in(bfloat16, b)", "float32", "bfloat16"),
    ],
)
def test_a_true_cause_is_confirmed_on_a_live_place(product, body, dtype, cause):
    result = product(body, dtype)
    assert (result.verdict, result.cause, result.confirmed) == ("warn", cause, True), result


@pytest.mark.parametrize(
    ("body", "dtype", "refuted"),
    [
        ("a[:, :-1] @ b[:-1]", "bfloat16", "storage_sum"),
        ("held_in(float8_e4m3fn, a) @ held_in(float8_e4m3fn, b)", "bfloat16", "storage_sum"),
        ("a @ b + 0.1 * a[:, -1:] @ b[-1:]", "float32", "bfloat16"),
    ],
)
def test_a_fault_of_the_same_size_fails_and_says_what_it_is_not(product, body, dtype, refuted):
    result = product(body, dtype)
    assert (result.verdict, result.cause) == ("fail", "wrong_value") and f"it is not {refuted}" in result.detail


def test_a_cause_of_recorded_results_is_unconfirmed(check):
    x = np.random.default_rng(0).normal(size=(40, 300)).astype(bfloat16)
    out = np.add.accumulate(x, 1)[:, -1].astype(float).tolist()
    result = check.recorded({"out": out}, op="sum", attrs={"axis": 1}, dtype="bfloat16", inputs={"x": x.astype(float)})
    assert (result["out"].cause, result["out"].confirmed) == ("storage_sum", False)
    assert "unconfirmed" in result["out"].detail


@pytest.mark.parametrize(("op", "dtype", "gain"), [("matmul", "bfloat16", 1.05), ("matmul", "float32", 1.002)])
def test_a_gain_is_not_blamed_on_a_cause_that_only_scatters(spoilt, op, dtype, gain):
    assert spoilt(op, dtype, lambda x: x * gain, "out")["out"].cause == "wrong_value"


def test_a_stalled_sum_fails_with_its_cause_unless_the_job_allows_it(check):
    e = np.ones((2, 1536), bfloat16)
    out = (e / np.add.accumulate(e, 1)[:, -1:]).astype(float)
    assert out.sum(1).tolist() == [6, 6]
    job = {"op": "softmax", "dtype": "bfloat16", "inputs": {"x": np.zeros(e.shape)}}
    results = [check.recorded({"out": out.tolist()}, **job, allow=allow)["out"] for allow in ([], ["storage_sum"])]
    assert [(r.verdict, r.cause) for r in results] == [("fail", "storage_sum"), ("pass", "storage_sum")]
    assert results[0].norm_error == pytest.approx(5)


@pytest.mark.parametrize(
    ("shares", "verdict"),
    [([0.5, 0.5, 0], "pass"), ([1, 0, 0], "warn"), ([0.25, 0.75, 0], "warn")]
    + [
        (shares, "fail")
        for shares in ([1, 1, 0], [0, 0, 0], [2, -1, 0], [1.05, -0.05, 0], [0.52, 0.52, 0], [0.5, 0, 0.5])
    ],
)
def test_the_shares_of_a_tied_maximum_must_be_a_subgradient(check, shares, verdict):
    job = {"op": "max", "inputs": {"x": [3, 3, 1], "out@cot": 1.0}}
    assert check.recorded({"x@grad": shares}, **job)["x@grad"].verdict == verdict


@pytest.mark.parametrize(("slope", "verdict"), [(0, "pass"), (0.5, "warn"), (1, "warn"), (1.5, "fail"), (-1, "fail")])
def test_a_slope_at_a_kink_must_lie_between_those_beside_it(check, slope, verdict):
    job = {"op": "relu", "inputs": {"x": [0, 1], "out@cot": [1, 1]}}
    assert check.recorded({"x@grad": [slope, 1]}, **job)["x@grad"].verdict == verdict
