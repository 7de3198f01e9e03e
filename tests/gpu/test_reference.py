"""The reference, the budget and the comparison on a GPU."""

import numpy as np
import pytest

from crossplace.kernels.catalogue import built_in
from crossplace.kernels.errors import Refused
from crossplace.service.comparator import device


@pytest.fixture
def cupy():
    try:
        device.use("cuda")
    except Refused as refusal:
        pytest.skip(refusal.message)
    yield device.xp
    device.use("cpu")


@pytest.mark.parametrize("op", built_in())
def test_verdicts_are_those_of_the_cpus_reference(cupy, check, op):
    job = {"op": op, "order": built_in()[op].max_order, "places": ["cpu", "xpu"]}
    on_gpu = check(**job).results
    device.use("cpu")
    for mine, theirs in zip(on_gpu, check(**job).results, strict=True):
        assert (mine.verdict, mine.cause) == (theirs.verdict, theirs.cause)
        assert mine.budget_ratio == pytest.approx(theirs.budget_ratio, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("op", ["gelu", "softmax", "layer_norm", "batch_norm", "matmul", "conv2d", "max", "embedding"])
def test_compiled_loops(cupy, both_ways, op, dtype):
    both_ways(cupy, op=op, dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_wrong_element_in_millions_is_found(cupy, check, dtype):
    job = {"op": "softmax", "inputs": {"x": {"shape": [1500, 2000], "low": -9, "high": 9}}, "order": 0, "dtype": dtype}
    checked = check(**job, places=["cuda"])
    assert checked.verdict == "pass"
    out = checked.tensors["cuda"]["out"].astype(np.float32)
    out[1234, 567] *= 8
    result = check.recorded({"out": out}, **job)["out"]
    assert (result.verdict, result.worst.index) == ("fail", [1234, 567])
