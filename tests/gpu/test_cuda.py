"""What needs an NVIDIA GPU. Without one, each test skips with the reason."""

from pathlib import Path

import numpy as np
import pytest

from crossplace.kernels.catalogue import built_in
from crossplace.kernels.dtypes import FLOATS
from crossplace.kernels.layouts import LAYOUTS
from crossplace.workers.gpu import open_gpu
from crossplace.workers.native.build import find_compiler
from crossplace.workers.native.sources import CUDA
from crossplace.workers.place import Unavailable

FAULTY = """
#include "crossplace.h"

__global__ void square(cp_view<float> x, float *out, int64_t count) {
  if (threadIdx.x < count) out[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x];
  if (x.size == 7 && threadIdx.x == 0) x[0] = 9;
  if (x.size == 9) __trap();
}

CP_KERNEL(square) {
  cp_view<float> x = call->in[0];
  int64_t n = x.size;
  if (call->in[0].device.device_type != kDLCUDA) return cp_error(call, "not on the GPU");
  square<<<n == 8 ? 0 : 1, 32>>>(x, static_cast<float *>(call->out[0].data), n == 5 ? 4 : n == 6 ? 32 : n);
  return CP_OK;
}
"""


def or_skip(find, *args):
    try:
        return find(*args)
    except Unavailable as absence:
        pytest.skip(str(absence))


@pytest.fixture(scope="module", autouse=True)
def gpu():
    return or_skip(open_gpu)[1]


@pytest.fixture(scope="module")
def softmax(check_on):
    or_skip(find_compiler, CUDA)
    return check_on(Path(__file__).parents[2] / "examples" / "softmax.cu")


@pytest.fixture(scope="module")
def faulty(check_on):
    or_skip(find_compiler, CUDA)
    return check_on("faulty.cu", FAULTY)


def not_passed(checked):
    return [result for result in checked.results if result.verdict != "pass"]


@pytest.mark.parametrize("name", built_in())
def test_every_op_passes_at_every_order_in_every_dtype(check, name):
    op = built_in()[name]
    for dtype in op.dtypes:
        assert (
            not_passed(check(op=name, dtype=dtype, order=op.max_order if dtype in FLOATS else 0, places=["cuda"])) == []
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [[], [0, 3], [3, 5, 4, 7], [2, 70_001]], ids=str)
def test_any_size_and_layout(check, layout, shape):
    for op in ("tanh", "sum", *(["softmax", "cumsum"] if shape else [])):
        assert not_passed(check(op=op, inputs={"x": {"shape": shape, "layout": layout}}, places=["cuda"])) == []


def test_a_large_matmul_is_not_rounded_to_tf32(check):
    assert (
        not_passed(check(op="matmul", inputs={name: {"shape": [1025, 1025]} for name in "xy"}, places=["cuda"])) == []
    )


def test_many_repeats_of_an_index_add_up(check):
    inputs = {"ids": {"shape": [5000], "fill": "integers", "high": 3}, "w": {"shape": [3, 8]}}
    assert not_passed(check(op="embedding", inputs=inputs, places=["cuda"])) == []


def test_a_result_names_the_device_and_an_absent_one_is_skipped(check, gpu):
    first, absent = check(op="tanh", order=0, places=["cuda:0", "cuda:999"]).results
    assert (first.verdict, first.emulated, first.ran["device"]) == ("pass", False, gpu["device"])
    assert absent.verdict == "skipped" and "no GPU 999" in absent.detail


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_softmax_example_on_any_size_axis_and_layout(softmax, dtype, layout):
    for shape in ([1], [0, 3], [3, 5, 4, 7], [2, 257], [66_000, 2]):
        tensor = {"shape": shape, "layout": layout, "low": -5, "high": 5}
        for axis in range(-1, len(shape)):
            job = {"op": "softmax", "dtype": dtype, "attrs": {"axis": axis}, "inputs": {"x": tensor, "out@cot": tensor}}
            assert not_passed(softmax(**job)) == []


def test_the_softmax_example_on_hard_values(softmax):
    x = np.array([[1e4, 1e4 - 1, 0], [-1e4, -1e4, -1e4 - 2], [0, -np.inf, 1], [1e-30, 0, 0]], np.float32)
    assert not_passed(softmax(op="softmax", inputs={"x": x}, repeat=3)) == []
    assert not_passed(softmax(op="softmax", inputs={"x": [["nan", 1], [1, 2]]}, order=0)) == []


@pytest.mark.parametrize(
    ("size", "verdict", "cause"),
    [
        (5, "fail", "unwritten"),
        (6, "fail", "out_of_bounds"),
        (7, "fail", "overwritten_input"),
        (8, "error", "exception"),
        (9, "error", "exception"),
    ],
)
def test_a_cuda_kernels_fault_is_named_and_the_next_case_runs(faulty, size, verdict, cause):
    results = [faulty(op="square", order=0, inputs={"x": {"shape": [n]}}).results[0] for n in (size, 4)]
    assert [(r.verdict, r.cause) for r in results] == [(verdict, cause), ("pass", None)], results
