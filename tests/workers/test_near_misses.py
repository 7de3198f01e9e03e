"""A function that looks like a kernel and is never run is named."""

import re
import sys
from types import ModuleType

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
        ("softmax_kernel", "softmax"),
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
        "def mine(x): return x\ndef mine_grad(x, g): return g\ndef mine_bwd(x, g): return g",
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


@pytest.mark.parametrize(
    ("typed", "meant"),
    [(["mine_gard"], "mine_grad"), (["mine_bwd"], "mine_grad"), (["mine_grad", "mine_grad2"], "mine_double_grad")],
)
def test_so_is_a_gradient_of_an_op_with_no_formula(warnings_of, typed, meant):
    said = warnings_of("\n".join(["def mine(x): return x", *(f"def {name}(x, g): return g" for name in typed)]))
    assert re.fullmatch(rf"{typed[-1]} [^;]* did you mean {meant}\?", said)


@pytest.mark.parametrize(
    ("example", "parameters", "said"),
    [("'x': (2, 3)", "x, b=None", True), ("'x': (2, 3)", "x", False), ("'x': (2, 3), 'b': (3,)", "x, b=None", False)],
)
def test_so_is_an_optional_input_that_a_kernel_takes_and_no_case_would_have(warnings_of, example, parameters, said):
    formula = f"@crossplace.op(example={{{example}}})\ndef mine(x, b=None): return x if b is None else x + b"
    assert ('add "b"' in warnings_of(f"import crossplace\n{formula}\ndef mine_forward({parameters}): return x")) == said


def test_so_is_one_that_does_not_take_the_ops_inputs(warnings_of):
    assert warnings_of("def mine(x): return x\ndef mine_grad(g, y): return g").startswith("mine_grad is not run")


@pytest.mark.parametrize(("variable", "library"), [("TRITON_INTERPRET", "triton"), ("NUMBA_ENABLE_CUDASIM", "numba")])
def test_so_is_a_variable_that_moves_its_kernels_to_the_cpu(warnings_of, monkeypatch, variable, library):
    monkeypatch.delitem(sys.modules, library, raising=False)
    monkeypatch.setenv(variable, "1")
    assert warnings_of("") == ""
    monkeypatch.setitem(sys.modules, library, ModuleType(library))
    assert re.fullmatch(f"{variable}=1 .* on the CPU", warnings_of(f"import {library}"))
    monkeypatch.setenv(variable, "0")
    assert warnings_of(f"import {library}") == ""
