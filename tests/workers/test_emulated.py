"""The emulated places round as their devices are documented to, forward and backward."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

X, Y, G = np.random.default_rng(0).uniform(-1, 1, (3, 48, 48)).astype(np.float32)
PRODUCT = {"op": "matmul", "inputs": {"x": X, "y": Y, "out@cot": G}}


def int16(x):
    top = np.abs(x).max().astype(float)
    return np.rint(x.astype(float) * 32767 / top) * top / 32767


def tf32(x):
    bits = x.view(np.uint32)
    return ((bits + 0xFFF + (bits >> 13 & 1)) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize(
    ("place", "rounded", "cause"),
    [
        ("xpu", int16, "int16"),
        ("xpu:int16", int16, "int16"),
        ("xpu:tf32", tf32, "tf32"),
        ("xpu:int31", np.asarray, None),
        ("xpu:float", np.asarray, None),
        ("tf32", tf32, "tf32"),
        ("tf32:truncate", lambda x: (x.view(np.uint32) & 0xFFFFE000).view(np.float32), "tf32"),
        ("tpu", lambda x: x.astype(bfloat16), "bfloat16"),
    ],
)
def test_matmul_operands_are_rounded(check, place, rounded, cause):
    checked = check(**PRODUCT, places=[place])
    x, y, g = (rounded(operand).astype(float) for operand in (X, Y, G))
    for name, want in {"out": x @ y, "x@grad": g @ y.T, "y@grad": x.T @ g}.items():
        np.testing.assert_allclose(checked.tensors[place][name], want, rtol=0, atol=6e-6)
    assert {(r.verdict, r.cause, r.emulated) for r in checked.results} == {("warn" if cause else "pass", cause, True)}
    assert "emulated" in checked.results[0].ran["device"]


def test_int16s_error_follows_the_largest_element(check):
    x = X.copy()
    x[0, 0] = 1e4
    got = check(op="matmul", inputs={"x": x, "y": Y}, places=["xpu", "xpu:int31", "xpu:tf32"], order=0).tensors
    off = {place: np.abs(got[place]["out"] - x @ Y)[1:].max() for place in ("xpu", "xpu:int31", "xpu:tf32")}
    assert off["xpu"] > 0.3 and off["xpu:tf32"] < 5e-3 and 1e-5 < off["xpu:int31"] < 1e-4


@pytest.mark.parametrize("op", ["conv2d", "conv2d_transpose", "depthwise_conv2d", "attention", "linear"])
def test_whatever_multiplies_matrices_goes_through_that_rounding(check, op):
    got = check(op=op, places=["xpu", "xpu:float"]).tensors
    exact, cheap = (np.abs(got[place]["out"] - got["reference"]["out"]).max() for place in ("xpu:float", "xpu"))
    assert cheap > 10 * exact


def test_xpu_adds_no_noise_but_sums_in_its_own_order(check):
    same = check(op="tanh", places=["cpu", "xpu"], order=3)
    other = check(op="sum", inputs={"x": {"shape": [1000, 50]}}, attrs={"axis": 0}, places=["cpu", "xpu"], repeat=2)
    assert not any(diff.max_absolute_error for diff in same.diffs)
    assert other.verdict == "pass" and other.diffs[0].max_absolute_error > 0


@pytest.mark.parametrize("bits", [16, 32])
def test_fixed_point_truncates_its_inputs_and_each_product(check, bits):
    place, (x, y) = f"fixed:{bits}", np.random.default_rng(0).uniform(-1, 1, (2, 20)) / 2**8
    checked = check(op="multiply", inputs={"x": x, "y": y}, dtype="float64", order=0, places=[place])
    want = [int(np.floor(a * 2**bits)) * int(np.floor(b * 2**bits)) >> bits for a, b in zip(x, y)]
    assert (checked.tensors[place]["out"] * 2**bits).tolist() == want
    # Products near 2⁻¹⁸ keep no digit at all in 16 fraction bits.
    assert [(r.verdict, r.cause) for r in checked.results] == [("warn" if bits == 32 else "fail", f"fixed{bits}")]


def test_fixed_point_skips_what_it_cannot_hold(check):
    assert check(op="tanh", inputs={"x": ["nan"]}, places=["fixed"]).verdict == "skipped"


def test_only_xpu_is_emulated_unasked(check):
    assert {r.place: r.emulated for r in check(op="tanh").results} == {"cpu": False, "cuda": False, "xpu": True}
