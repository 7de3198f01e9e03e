"""Where libraries differ, each answer is right, and the elements beside it are still judged."""

import numpy as np
import pytest
from scipy import special

Q, K, V = np.random.default_rng(0).normal(size=(3, 1, 1, 4, 4)).astype(np.float32)
MASK = np.where(np.arange(4)[:, None] == 2, -np.inf, np.zeros((4, 4)))


def attention(check, masked_row, gain=1):
    out = special.softmax(Q.astype(float) @ K.mT / 2, -1) @ V * gain
    out[..., 2, :] = masked_row
    return check.recorded({"out": out.tolist()}, op="attention", inputs={"q": Q, "k": K, "v": V, "mask": MASK})["out"]


@pytest.mark.parametrize(("value", "word"), [(0, "zero"), (np.nan, "NaN")])
def test_a_fully_masked_row_may_be_zeros_or_nan(check, value, word):
    result = attention(check, value)
    assert (result.verdict, result.detail) == ("pass", f"by convention, a fully masked row is {word}")
    assert attention(check, value, gain=1.01).verdict == "fail"


@pytest.mark.parametrize("row", [0.25, [0, 0, np.nan, np.nan]])
def test_it_may_be_nothing_else(check, row):
    assert attention(check, row).verdict == "fail"


@pytest.mark.parametrize(("value", "verdict"), [(0, "pass"), ("nan", "pass"), (1, "fail")])
def test_the_mean_of_nothing(check, value, verdict):
    assert check.recorded({"out": value}, op="mean", inputs={"x": {"shape": [0]}})["out"].verdict == verdict


@pytest.mark.parametrize(
    ("gradient", "verdict"),
    [([2, 0, 1200], "pass"), ([2, "nan", 1200], "pass"), ([2, "nan", "nan"], "fail"), ([3, 0, 1200], "fail")],
)
def test_a_nan_in_one_element_leaves_the_other_gradients_judged(check, gradient, verdict):
    job = {"op": "square", "inputs": {"x": [1, "nan", 600], "out@cot": [1, 1, 1]}}
    result = check.recorded({"x@grad": gradient}, **job)["x@grad"]
    assert (result.verdict, result.unjudged) == (verdict, 1)


@pytest.mark.parametrize("at_nan", [0, 5, "nan"])
def test_a_nan_may_take_either_side_of_a_kink(check, at_nan):
    job = {"op": "relu", "inputs": {"x": [1, "nan", -1], "out@cot": [5, 5, 5]}}
    verdicts = [check.recorded({"x@grad": [5, at_nan, last]}, **job)["x@grad"].verdict for last in (0, 5)]
    assert verdicts == ["pass", "fail"]


@pytest.mark.parametrize("x", ["nan", ["nan"]])
def test_the_gradient_of_the_maximum_of_a_lone_nan_is_not_judged(check, x):
    assert check.recorded({"x@grad": x}, op="max", inputs={"x": x})["x@grad"].unjudged == 1


@pytest.mark.parametrize("ignored_row", [[0, 0], ["nan", "nan"]])
def test_a_nan_in_an_ignored_row_may_reach_its_gradient(check, ignored_row):
    inputs = {"logits": [["nan", 0], [0, 0]], "label": [[-100], [0]], "out@cot": [[1], [1]]}
    results = [
        check.recorded({"logits@grad": [ignored_row, row]}, op="softmax_with_cross_entropy", inputs=inputs)
        for row in ([-0.5, 0.5], ["nan", "nan"])
    ]
    assert [result["logits@grad"].verdict for result in results] == ["pass", "fail"]
