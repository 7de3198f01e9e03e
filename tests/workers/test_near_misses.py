"""A function that looks like a kernel and is never run is named."""

import re

import pytest

from crossplace.kernels.user_files import digest_of
from crossplace.workers.kernel_files.python import KernelFile


@pytest.fixture
def warnings_of(tmp_path):
    def load(source):
        (file := tmp_path / "mine.py").write_text(source)
        return KernelFile(str(file), digest_of(file)).ran.get("warnings", "")

    return load


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("tanh_gard", "tanh_grad"),
        ("tanh_backward", "tanh_grad"),
        ("tanh_bwd", "tanh_grad"),
        ("grad_tanh", "tanh_grad"),
        ("tanhGrad", "tanh_grad"),
        ("tanh_grad_grad", "tanh_double_grad"),
        ("tanh_double_backward", "tanh_double_grad"),
        ("tanh_tripple_grad", "tanh_triple_grad"),
        ("sofmax", "softmax"),
        ("softmax_fwd", "softmax"),
        ("layernorm", "layer_norm"),
        ("rleu", "relu"),
    ],
)
def test_the_name_that_was_meant_is_given(warnings_of, typed, meant):
    said = warnings_of(f"def tanh(x): return x\ndef {typed}(x): return x")
    assert re.fullmatch(rf"{typed} .* did you mean {meant}\?", said)


@pytest.mark.parametrize(
    "source",
    [
        "def tanh_bwd(x, g): return g\ndef tanh_grad(x, g): return g",
        "def softmax_fwd(x): return x\ndef log_softmax(x): return softmax_fwd(x)",
        "def _tanh_gard(x): return x\ndef main(): pass",
        "def sinh(x): return x\ndef sinh_grad(x, g): return g\ndef conv3d(x): return x",
        "from numpy import *\nclass LayerNorm: pass",
        "DEVICE = 'cuda'\ndef tanh(x): return x, DEVICE",
    ],
)
def test_helpers_and_other_ops_are_left_alone(warnings_of, source):
    assert warnings_of(source) == ""


@pytest.mark.parametrize(
    ("source", "said"),
    [("DTYPE = ['float16']", "DTYPES?"), ("array = 'torch'", "ARRAYS?"), ("DEVICE = 'cuda'", "on the CPU")],
)
def test_so_is_a_setting_with_no_effect(warnings_of, source, said):
    assert warnings_of(source).endswith(said)
