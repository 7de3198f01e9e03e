"""Results that were computed elsewhere, as people save and describe them."""

import numpy as np
import pytest

from crossplace import Refused

TANH = {"op": "tanh", "inputs": {"x": [0.5], "out@cot": [1]}}
BITS = [0xBF80, 0x4020]  # -1 and 2.5 in bfloat16


def test_what_is_required_and_missing_is_an_error(check):
    given = {"out": [0.46211716]}
    assert set(check.recorded(given, **TANH)) == {"out"}
    results = check.recorded(given, **TANH, require=["Board"])
    assert {name: (r.verdict, r.cause) for name, r in results.items()} == {
        "out": ("pass", None),
        "x@grad": ("error", "required"),
    }
    assert (
        check(**TANH, places=[], require=["board"], recorded={"board": given | {"x@grad": [0.78644773]}}).verdict
        == "pass"
    )


def test_a_required_place_is_not_blamed_for_what_cannot_be_judged(check):
    assert check(op="tanh", inputs={"x": ["nan", 1]}, places=["cpu"], require=["cpu"]).verdict == "pass"


def test_a_wrong_result_names_the_values_that_the_job_left_out(check):
    result = check.recorded({"x@grad": [0.78644773]}, op="tanh", inputs={"x": [0.5]})["x@grad"]
    assert result.verdict == "fail" and "gives no out@cot," in result.detail
    assert "gives no x," in check.recorded({"out": np.ones((5, 7), "f")}, op="square")["out"].detail
    assert "gives no" not in check.recorded({"x@grad": [0.5]}, **TANH)["x@grad"].detail


@pytest.mark.parametrize("stored", ["<u2", ">u2", "<i2"])
def test_16_bit_integers_are_the_bits_of_bfloat16(check, stored):
    x, out = (np.array(bits).astype(stored) for bits in (BITS, [0, BITS[1]]))
    job = {"op": "relu", "order": 0, "dtype": "bfloat16"}
    assert check.recorded({"out": x}, **job, inputs={"x": x})["out"].verdict == "fail"
    assert check.recorded({"out": out}, **job, inputs={"x": [-1, 2.5]})["out"].verdict == "pass"


def test_they_are_refused_for_float16(check):
    with pytest.raises(Refused, match="bits or numbers"):
        check(op="relu", dtype="float16", inputs={"x": np.array(BITS, np.uint16)})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("bf16", "bfloat16"), ("torch.float16", "float16"), ("FP32", "float32"), ("np.double", "float64")],
)
def test_a_dtype_may_be_typed_as_in_any_library(check, typed, meant):
    assert check(op="tanh", dtype=typed, places=["cpu"]).tensors["cpu"]["out"].dtype.name == meant


def test_plain_float_is_refused_since_libraries_disagree_on_it(check):
    with pytest.raises(Refused, match="float32"):
        check(op="tanh", dtype="float")
