"""Kernel files with ARRAYS."""

from pathlib import Path

import pytest

TORCH = """
import torch
ARRAYS = "Torch"

class Wrong(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, y: x * y)
    backward = staticmethod(lambda ctx, g: (g, g))

class Once(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.exp()
    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].exp()

def multiply(x, y): return Wrong.apply(x, y)
def exp(x): return Once.apply(x)
def tanh(x): return torch.tanh(x.detach())
def tanh_grad(x, g): return g * (1 - torch.tanh(x) ** 2)
def square(x): return x.detach() ** 2
def relu(x): return x.detach().relu_()
def add(x, y): raise NotImplementedError(f"{x.stride()} {x.dtype}")
def subtract(x, y):
    if torch.is_grad_enabled() and x.requires_grad:
        raise NotImplementedError(f"{y.requires_grad=}")
    return x - y
def cube(x): return x.pow(3)
def cube_grad(x, g): return 3 * g * x.square()
"""


@pytest.fixture(scope="module")
def mine(check_on, needs):
    needs("torch")
    return check_on("mine.py", TORCH)


def by_order(check, **job):
    return [{r.verdict for r in check(**job).results if r.order == order} for order in range(job["order"] + 1)]


def test_the_example_passes_to_third_order(check_on, needs):
    needs("torch")
    check = check_on(Path(__file__).parents[2] / "examples" / "torch_function.py")
    results = check(op="swiglu", order=3, no_grad_set=["y"]).results
    assert {(result.verdict, result.ran["arrays"]) for result in results} == {("pass", "torch")}


def test_autograd_uses_the_files_backward(mine):
    assert by_order(mine, op="multiply", order=1) == [{"pass"}, {"fail"}]


def test_autograd_starts_from_the_highest_order_defined(mine):
    assert by_order(mine, op="tanh", order=3) == [{"pass"}] * 4


def test_what_autograd_cannot_reach_is_skipped(mine):
    assert by_order(mine, op="square", order=1) == [{"pass"}, {"skipped"}]
    assert by_order(mine, op="exp", order=2) == [{"pass"}, {"pass"}, {"skipped"}]


def test_layouts_dtypes_and_frozen_inputs_are_kept(mine):
    inputs = {"x": {"shape": [2, 3], "layout": "transposed"}, "y": {"shape": [3]}}
    assert mine.results(op="add", dtype="bfloat16", inputs=inputs)["out"].detail == "(1, 2) torch.bfloat16"
    assert mine.results(op="subtract", no_grad_set=["y"])["x@grad"].detail == "y.requires_grad=False"


def test_an_overwritten_tensor_fails(mine):
    assert mine.results(op="relu", order=0)["out"].cause == "overwritten_input"


def test_an_op_with_no_formula_gets_tensors_too(mine):
    assert mine.verdicts(op="cube", order=2)["x@grad2"] == "pass"


@pytest.mark.parametrize(("library", "module"), [("paddle", "paddle"), ("jax", "jax.numpy")])
def test_other_libraries(check_on, needs, library, module):
    needs(library)
    check = check_on("mine.py", f"import {module} as m\nARRAYS = {library!r}\ndef tanh(x): return m.tanh(x)")
    assert by_order(check, op="tanh", order=3, dtype="float64") == [{"pass"}] * 4


def test_a_misspelt_library_is_named(check_on):
    result = check_on("mine.py", "ARRAYS = 'pytorch'\ndef tanh(x): return x").results(op="tanh")["out"]
    assert result.verdict == "error" and "Did you mean 'torch'" in result.detail
