"""C, C++ and CUDA source, and shared libraries."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

from crossplace.kernels.layouts import LAYOUTS
from crossplace.workers.gpu import open_gpu
from crossplace.workers.native import sources
from crossplace.workers.native.build import build, find_compiler
from crossplace.workers.place import Unavailable

EXAMPLES = Path(__file__).parents[2] / "examples"
C_SOURCE = """
/* crossplace-flags: -std=c99 -Wall -Wextra -pedantic -Werror */
#include <math.h>
#include "crossplace.h"

CP_DTYPES("float32, float16, bfloat16, int32, int64")

CP_KERNEL(square) {
  const DLTensor *x = call->in;
  float *out = call->out->data;
  int64_t n = cp_size(x);
  for (int64_t i = 0; i < (n == 5 ? 3 : n); i++) {
    float value = CP_AT(float, x, i);
    out[i] = (n == 6 ? out[i] : 0) + value * value;
  }
  if (n == 7) out[n] = out[n + 1] = 0;
  if (n == 8) out[-1] = 0;
  if (n == 9) CP_AT(float, x, 2) = 7;
  if (n == 10) out[0] = ((float *)x->data)[n];
  if (n == 11) return cp_skip(call, "not elevens");
  if (n == 12) return cp_error(call, "out of paper");
  if (n == 13) return (int)cp_number(call, "axis");
  return CP_OK;
}

CP_KERNEL(abs) {
  for (int64_t i = 0; i < cp_size(call->in); i++) CP_AT(float, call->out, i) = fabsf(((float *)call->in->data)[i]);
  return CP_OK;
}

CP_KERNEL(flatten) {
  size_t bytes = cp_size(call->in) * call->in->dtype.bits / 8;
  memcpy(call->out->data, call->in->data, call->in->ndim == 1 ? 0 : bytes);
  return (uintptr_t)call->in->data % 256 || (uintptr_t)call->out->data % 256 ? CP_ERROR : CP_OK;
}

CP_KERNEL(conv2d, strides, groups, data_format) {
  cp_attribute strides = cp_attr(call, "strides");
  snprintf(call->message, sizeof call->message, "%d: %g %g, %g, %s, %d in, type %d, device %d", strides.count,
           strides.values[0], strides.values[1], cp_number(call, "groups"), cp_attr(call, "data_format").text,
           call->num_in, call->in->dtype.code, call->in->device.device_type);
  return CP_NOT_IMPLEMENTED;
}
"""
SCALED = """
// crossplace-flags: -I "my headers"
#include <stdexcept>
#include <crossplace.h>
#include <outer.h>
CP_KERNEL(square) {
  cp_view<float> x = call->in[0], out = call->out[0];
  for (int64_t i = 0; i < x.size; i++) out[i] = FACTOR * SIGN * x[i] * x[i];
  return CP_OK;
}
CP_KERNEL(relu) { throw std::runtime_error("thrown"); }
"""


def needs(language):
    try:
        return find_compiler(language).command
    except Unavailable as absence:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(absence))


@pytest.fixture(scope="module")
def tanh(check_on):
    needs(sources.CPP)
    return check_on(EXAMPLES / "tanh.cc")


@pytest.fixture(scope="module")
def faulty(check_on):
    needs(sources.C)
    return check_on("faulty.c", C_SOURCE)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_cpp_example_is_right_in_every_layout(tanh, dtype, layout):
    for shape, bound in (([], 1), ([0, 3], 1), ([2, 3, 5, 7], 1), ([4097], 100), ([33, 2], 1e-30)):
        tensor = {"shape": shape, "layout": layout, "low": -bound, "high": bound}
        inputs = dict.fromkeys(["x", "out@cot", "x@grad@cot"], tensor)
        assert list(tanh.verdicts(op="tanh", order=2, dtype=dtype, inputs=inputs).values()) == ["pass"] * 4


@pytest.mark.parametrize("against", ["cpu", "numeric"])
def test_the_cpp_example_holds_against_other_baselines(tanh, against):
    assert set(tanh.verdicts(op="tanh", order=2, against=against).values()) == {"pass"}


def test_a_forward_kernel_may_be_named_as_in_a_python_file(check_on):
    needs(sources.C)
    check = check_on("suffixed.c", C_SOURCE.replace("CP_KERNEL(abs)", "CP_KERNEL(abs_forward)"))
    assert check(op="abs", order=0).verdict == "pass"


def test_what_the_cpp_example_lacks_is_skipped(tanh):
    assert tanh(op="tanh", dtype="float16").verdict == tanh(op="sigmoid").verdict == "skipped"
    assert tanh.verdicts(op="tanh", order=3)["x@grad3"] == "skipped"


@pytest.mark.parametrize(
    ("size", "verdict", "cause", "said"),
    [
        (4, "pass", None, ""),
        (5, "fail", "unwritten", "2 of 5 elements are never written"),
        (6, "fail", "unwritten", "without being cleared"),
        (7, "fail", "out_of_bounds", "2 elements past the end"),
        (8, "fail", "out_of_bounds", "1 element before the start"),
        (9, "fail", "overwritten_input", "its input x"),
        (10, "fail", "not_finite", ""),
        (11, "skipped", None, "not elevens"),
        (12, "error", "exception", "out of paper"),
        (13, "error", "exception", "list it in CP_KERNEL"),
    ],
)
def test_misuse_of_memory_and_each_status_is_named(faulty, size, verdict, cause, said):
    (result,) = faulty(op="square", order=0, inputs={"x": {"shape": [size]}}).results
    assert (result.verdict, result.cause) == (verdict, cause) and said in result.detail, result.detail


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int32", "int64"])
def test_every_dtype_is_passed_aligned_and_poisoned(faulty, dtype):
    results = [faulty(op="flatten", order=0, dtype=dtype, inputs={"x": x}).results[0] for x in ([[1, 2]], [1, 2])]
    assert [(r.verdict, r.cause) for r in results] == [("pass", None), ("fail", "unwritten")]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_kernel_that_ignores_strides_is_caught(faulty, layout):
    checked = faulty(op="abs", order=0, inputs={"x": {"shape": [2, 3, 4], "layout": layout}})
    assert checked.verdict == ("pass" if layout in ("contiguous", "offset") else "fail")


def test_listed_attributes_arrive_and_others_must_have_their_defaults(faulty):
    job = {"op": "conv2d", "order": 0, "dtype": "bfloat16"}
    seen = faulty.results(**job, attrs={"strides": [2, 3], "data_format": "NHWC"})["out"]
    assert seen.detail == "2: 2 3, 1, NHWC, 2 in, type 4, device 1"
    assert faulty.results(**job, attrs={"paddings": [1, 1]})["out"].detail == "conv2d takes no attribute paddings"


def test_a_change_to_a_header_or_a_flag_recompiles_and_nothing_else_does(check_on, tmp_path, monkeypatch):
    needs(sources.CPP)
    source, headers = tmp_path / "-my kernel $(x).cpp", tmp_path / "my headers"
    headers.mkdir()
    source.write_text(SCALED)
    (headers / "outer.h").write_text('#include "inner.h"\n')
    (headers / "inner.h").write_text("#define FACTOR 2\n")
    monkeypatch.setenv("CXXFLAGS", "-DSIGN=1")
    scaled = check_on(source)
    assert scaled(op="square", order=0).verdict == "fail"
    (headers / "inner.h").write_text("#define FACTOR 1\n")
    assert scaled(op="square", order=0).verdict == "pass"
    library = build(source).library
    before = library.stat()
    source.touch()
    assert build(source).library == library and library.stat().st_ino == before.st_ino
    monkeypatch.setenv("CXXFLAGS", "-DSIGN=-1")
    assert scaled(op="square", order=0).verdict == "fail"
    assert "thrown" in scaled.results(op="relu", order=0)["out"].detail


def test_the_compilers_errors_are_shown(check_on):
    needs(sources.C)
    (result,) = check_on("typo.c", "int f(void) { return no_such_name; }")(op="tanh", order=0).results
    assert result.verdict == "error" and "typo.c:1" in result.detail and "no_such_name" in result.detail


def test_without_a_compiler_it_is_skipped_with_the_fix(check_on, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    (result,) = check_on("any.c", "")(op="tanh", order=0).results
    assert result.verdict == "skipped" and "install gcc" in result.detail


def test_a_shared_library_is_a_place(check_on, tmp_path):
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", f"-I{sources.INCLUDE}", "-o", tmp_path / "lib.so.1"]
    subprocess.run([*needs(sources.CPP), EXAMPLES / "tanh.cc", *flags], check=True)
    (tmp_path / "built.so").symlink_to("lib.so.1")
    assert {(r.place, r.verdict) for r in check_on(tmp_path / "built.so")(op="tanh", order=2).results} == {
        ("built", "pass")
    }


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.cu")), ids=lambda path: path.name)
def test_the_cuda_examples_compile_with_no_gpu(example, architecture):
    needs(sources.CUDA)
    library = ctypes.CDLL(build(example, [f"-arch={architecture}", "-Werror=all-warnings"]).library)
    assert hasattr(library, "crossplace_uses_cuda") and hasattr(library, f"crossplace_kernel_{example.stem}_grad")


def test_without_a_gpu_cuda_is_skipped_and_never_run_on_the_cpu(check_on):
    try:
        open_gpu()
    except Unavailable as absence:
        results = check_on(EXAMPLES / "softmax.cu")(op="softmax", places=["softmax", "cuda"]).results
        assert {(r.verdict, r.detail) for r in results} == {("skipped", str(absence))}
    else:
        pytest.skip("this machine has a GPU")


def test_a_misspelt_kernel_is_named(check_on):
    needs(sources.C)
    source = '#include "crossplace.h"\nCP_KERNEL(tanh_gard) { return CP_OK; }\nCP_KERNEL(exp) { return CP_OK; }'
    warnings = check_on("typo.c", source).pool.describe("typo").ran["warnings"]
    assert warnings.startswith("tanh_gard") and warnings.endswith("tanh_grad?")


def test_cuda_source_may_use_half_precision(tmp_path):
    needs(sources.CUDA)
    source = '#include <cuda_fp16.h>\n#include "crossplace.h"\nCP_KERNEL(tanh) { return sizeof(__half) - 2; }'
    (tmp_path / "half.cu").write_text(source)
    assert hasattr(ctypes.CDLL(build(tmp_path / "half.cu", ["-arch=sm_80"]).library), "crossplace_kernel_tanh")
