"""The compiled path is generated from the NumPy one, and must give what it gives."""

import subprocess

import numpy as np
import pytest

from crossplace.kernels.budget.reference import Expected
from crossplace.kernels.catalogue import built_in
from crossplace.kernels.dtypes import FLOAT32
from crossplace.kernels.fusion import cpu, cuda
from crossplace.service.comparator.errors import Measure
from crossplace.service.comparator.quick_stats import quick_stats
from crossplace.workers.native.build import find_compiler
from crossplace.workers.native.sources import CUDA
from crossplace.workers.place import Unavailable

pytestmark = [
    pytest.mark.skipif(not cpu.available(), reason="there is no C compiler"),
    pytest.mark.usefixtures("two_threads"),
]
# One or two of each family: every op costs a few compilations.
OPS = """tanh gelu relu softplus pow maximum matmul softmax log_softmax layer_norm batch_norm group_norm mean max cumsum
softmax_with_cross_entropy huber_loss embedding conv2d max_pool2d attention concat sparse_adam""".split()  # noqa: SIM905
ROWS = np.random.default_rng(0).uniform(-2, 2, (20, 1500)).astype(np.float32)


@pytest.mark.parametrize("op", OPS)
def test_an_ops_reference_is_the_same(both_ways, op):
    both_ways(op=op, order=min(1, built_in()[op].max_order))


@pytest.mark.parametrize(("dtype", "order"), [("float64", 2), ("float16", 1), ("bfloat16", 3)])
def test_other_dtypes_and_orders(both_ways, dtype, order):
    both_ways(op="softmax", inputs={"x": ROWS}, dtype=dtype, order=order)


@pytest.mark.parametrize("special", [np.nan, -np.inf, 3e38])
@pytest.mark.parametrize("op", ["softmax", "square"])
def test_one_special_element_is_not_overlooked(both_ways, op, special):
    x = ROWS.copy()
    x[13, 1400] = special
    both_ways(op=op, inputs={"x": x})


@pytest.mark.parametrize("relaxation", ["serial_sum", "int16", "flush_to_zero"])
def test_lenient_budgets(both_ways, relaxation):
    both_ways(op="linear", relaxation=relaxation)


def test_a_product_of_operands_too_small_to_square_in_float32(both_ways):
    both_ways(op="matmul", inputs={"x": ROWS * np.float32(1e-25), "y": ROWS.T * np.float32(1e10)}, order=0)


def test_the_same_loops_compile_as_cuda(both_ways, monkeypatch, tmp_path):
    try:
        nvcc = find_compiler(CUDA).command
    except Unavailable as absence:
        pytest.skip(str(absence))
    sources, launch = [], cpu.launch
    monkeypatch.setattr(cpu, "launch", lambda loop: sources.append(cuda.source_of(loop)) or launch(loop))
    both_ways(op="layer_norm", dtype="float64")
    both_ways(op="softmax", inputs={"x": np.where(ROWS > 1, -np.inf, ROWS)})
    for source in sorted(sources, key=len)[-2:]:
        (tmp_path / "loop.cu").write_text(source)
        done = subprocess.run([*nvcc, "-arch=sm_90", "-cubin", "loop.cu"], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("size", [1000, 2**20 + 77])
@pytest.mark.parametrize("at", [0, 999, -1])
def test_the_quick_figures_are_the_measured_ones(size, at):
    want = np.random.default_rng(1).uniform(-1, 1, size)
    got, budget = want.astype(np.float32), np.full(size, 1e-6)
    got[at] += 3e-6
    found, measure = quick_stats(got, Expected(want, budget), FLOAT32), Measure(got, want, budget, FLOAT32)
    assert found.worst.index == [at % size] and found.budget_ratio == pytest.approx(3, abs=0.1)
    assert found[:5] == pytest.approx(measure.stats[:5], rel=1e-12) and found[5:] == measure.stats[5:]
    got[at] = np.nan
    assert quick_stats(got, Expected(want, budget), FLOAT32) is None


@pytest.mark.parametrize("op", ["softmax", "layer_norm", "gelu"])
def test_a_compiler_that_fails_later_costs_only_time(both_ways, monkeypatch, op):
    monkeypatch.setattr(cpu, "_compiler", lambda: (["false"], ""))
    cpu.compiled.cache_clear()
    both_ways(op=op)
