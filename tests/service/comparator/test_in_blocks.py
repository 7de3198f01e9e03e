"""Blocks save memory, and change no result. The sizes are lowered here, since real ones take gigabytes."""

import tracemalloc

import numpy as np
import pytest

from crossplace.kernels import blocks
from crossplace.service.check.plan import plan_job
from crossplace.service.check.run import run_check
from crossplace.service.comparator import oracle
from crossplace.service.config import Limits
from crossplace.service.reporting.tensor_summaries import summarise
from crossplace.service.schemas.parsing import parse_job
from crossplace.workers.places._emulated import FormulaPlace

RANDOM = np.random.default_rng(0)
X, G = RANDOM.normal(size=(2, 333, 40)).astype("f4")
SCALE = RANDOM.normal(size=40).astype("f4")
ROWS, ROW = {"shape": [333, 40]}, {"shape": [40]}
JOBS = {
    "tanh": {"op": "tanh", "order": 2, "inputs": {"x": ROWS}},
    "softmax down": {"op": "softmax", "attrs": {"axis": 0}, "inputs": {"x": {"shape": [40, 333]}}},
    "layer_norm": {"op": "layer_norm", "inputs": {"x": ROWS, "scale": ROW, "bias": ROW}},
    "matmul": {"op": "matmul", "dtype": "float64", "inputs": {"x": {"shape": [333, 9]}, "y": {"shape": [9, 40]}}},
}


@pytest.fixture
def in_blocks(monkeypatch):
    def lower(block=1000):
        monkeypatch.setattr(blocks, "WORTH_CUTTING", 4000)
        monkeypatch.setattr(blocks, "_BLOCK", block)
        monkeypatch.setattr(oracle, "_LARGE", 4000)

    return lower


def case_of(job):
    return plan_job(parse_job(job), Limits(), []).case


def rounded(document):
    """A sum in blocks differs in its last bits."""
    if isinstance(document, dict | list):
        items = document.items() if isinstance(document, dict) else enumerate(document)
        return {key: rounded(value) for key, value in items}
    return pytest.approx(document, rel=1e-6) if isinstance(document, float) else document


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_the_report_and_the_pages_are_those_of_the_whole(check, in_blocks, job):
    board = {name: x.tolist() for name, x in FormulaPlace().run(case_of(job)).tensors.items()}
    job = job | {"places": ["cpu"], "recorded": {"board": board}}
    whole = run_check(job, check.pool, Limits())
    in_blocks()
    cut = run_check(job, check.pool, Limits())
    assert cut.result.maps and not whole.result.maps and cut.result.verdict == "pass"
    assert rounded(cut.report("").model_dump()) == rounded(whole.report("").model_dump())
    pages = [{name: one.model_dump() for name, one in summarise(each).items()} for each in (cut, whole)]
    assert rounded(pages[0]) == rounded(pages[1])
    np.testing.assert_array_equal(cut.result.tensors["budget"]["out"], whole.result.tensors["budget"]["out"])


@pytest.mark.parametrize("row", [0, 170, 332])
@pytest.mark.parametrize("wrong", [2.0, np.nan])
def test_one_wrong_element_fails_in_any_block(check, in_blocks, row, wrong):
    in_blocks()
    out = np.tanh(X)
    out[row, 7] = wrong
    result = check.recorded({"out": out}, op="tanh", order=0, inputs={"x": X})["out"]
    assert (result.verdict, result.worst.index) == ("fail", [row, 7])


def test_a_gradient_that_depends_on_every_row_is_judged_too(check, in_blocks):
    in_blocks()
    given = {"out": X * SCALE, "x@grad": G * SCALE, "y@grad": (G * X)[1:].sum(0)}
    results = check.recorded(given, op="multiply", inputs={"x": X, "y": SCALE, "out@cot": G})
    assert {name: result.verdict for name, result in results.items() if result.verdict != "pass"} == {"y@grad": "fail"}


def test_a_kernel_that_ignores_a_far_diagonal_fails(check, in_blocks):
    in_blocks()
    result = check.recorded({"out": X}, op="triu", order=0, attrs={"diagonal": -300}, inputs={"x": X})["out"]
    assert result.verdict == "fail"


def test_a_mean_is_over_every_row_and_not_a_blocks(check, in_blocks):
    in_blocks()
    job = {"op": "mean", "inputs": {"x": X, "out@cot": np.float32(1)}}
    for count, verdict in ((X.size, "pass"), (1000, "fail")):
        given = {"out": X.mean(), "x@grad": np.full_like(X, 1 / count)}
        assert check.recorded(given, **job)["x@grad"].verdict == verdict


def test_an_error_that_another_result_broadcasts_first_still_cancels(check, in_blocks):
    """A budget follows only four broadcast errors, and this is the fifth in `y`, but the first in the program."""
    steps = [("add", "w big", "far"), ("subtract", "far big", "s"), ("multiply", "x s", "xs"), ("sum", "xs", "loss")]
    for at, op in enumerate(["tanh", "exp", "sigmoid", "erf"]):
        steps += [(op, "w", op), ("add", f"{f'y{at - 1}' if at else 'x'} {op}", f"y{at}")]
    steps += [("add", "y3 s", "more"), ("subtract", "more s", "y")]
    program = [{"op": op, "in": names.split(), "out": [out]} for op, names, out in steps]
    job = {"program": program, "fetch": ["loss", "y"], "order": 0}
    job["inputs"] = {"x": X, "w": SCALE, "big": np.float32([1e4])}
    given = check(**job, places=["cpu"]).tensors["cpu"]
    given["y"][100, 3] += 3e-3
    in_blocks()
    assert check.recorded(given, **job)["y"].verdict == "fail"


def test_the_place_cpu_computes_the_same_in_blocks(in_blocks):
    in_blocks()
    case = case_of({"op": "multiply", "inputs": {"x": ROWS, "y": ROW}})
    x, y, g = case.arrays().values()
    assert len(blocks.blocks_of(case)) > 10
    found = FormulaPlace().run(case).tensors
    assert list(found) == ["out", "x@grad", "y@grad"]
    np.testing.assert_array_equal([found["out"], found["x@grad"]], [x * y, g * y])
    np.testing.assert_allclose(found["y@grad"], (g.astype("f8") * x).sum(0), atol=1e-4)


def test_the_whole_reference_is_never_held(check, in_blocks, monkeypatch):
    in_blocks(block=2**14)
    monkeypatch.setattr("crossplace.service.check.one_case.WORTH_CUTTING", 0)
    tracemalloc.start()
    try:
        assert check(op="tanh", inputs={"x": {"shape": [2**21]}}, places=["cpu"]).verdict == "pass"
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * 4 * 4 * 2**21  # two arguments and two results, in float32
