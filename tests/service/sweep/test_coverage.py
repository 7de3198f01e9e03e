"""What a sweep covers, and what it says of the rest."""

import itertools

import numpy as np
import pytest

from crossplace.kernels.catalogue import built_in, core_ops, find_op
from crossplace.kernels.choices import positive
from crossplace.kernels.generate.planner import Planner
from crossplace.kernels.layouts import LAYOUTS
from crossplace.service.config import Limits
from crossplace.service.schemas.parsing import parse_sweep
from crossplace.service.sweep.plan import plan_sweep
from crossplace.service.sweep.run import run_sweep


def decisions(op, attributes=None, seed=0):
    planner = Planner(find_op(op), "float32", 1, attributes, "normal", seed)
    return [traced_case.spec.decisions for traced_case in planner.traced_cases()]


@pytest.mark.parametrize("op", ["matmul", "embedding", "batch_norm", "conv2d"])
def test_each_axis_is_taken_past_each_edge(op):
    made = decisions(op)
    for key in {key for case in made for key in case if key[0] == "size" and "filter's" not in key[1]}:
        assert {1, 31, 33, 255, 257, 511, 513, 1023, 1025, 4095, 4097, 65537} <= {case.get(key) for case in made}, key


def test_every_pair_of_attribute_values_meets():
    made = decisions("conv2d")
    for first, second in itertools.combinations([key for key in made[0] if key[0] == "attr"], 2):
        values = [{case[key] for case in made} for key in (first, second)]
        assert {(case[first], case[second]) for case in made} == set(itertools.product(*values))


def test_layouts_and_frozen_inputs_are_all_tried():
    made = decisions("layer_norm")
    assert len({case["frozen", "inputs"] for case in made}) == 7
    for name in ("x", "scale", "bias", "out@cot"):
        assert len({case.get(("layout", name), "contiguous") for case in made}) == len(LAYOUTS)


def test_attributes_that_a_kernel_does_not_name_keep_their_defaults():
    assert {case["attr", "groups"] for case in decisions("conv2d", {"strides"})} == {1}


def test_the_seed_sets_the_cases():
    assert decisions("tanh") == decisions("tanh") != decisions("tanh", seed=1)


def test_a_quick_sweep_of_the_catalogue_raises_no_alarm(check):
    ops = [*core_ops(), *sorted(built_in().keys() - core_ops().keys())[::4]]
    request = {"ops": ops, "places": ["cpu", "xpu"], "effort": "quick", "dtypes": ["float32"], "order": 1}
    report = run_sweep("id", plan_sweep(parse_sweep(request), Limits(), check.pool.names), check.pool).report
    on_cpu = {cell.op: cell.verdict for cell in report.cells if cell.place == "cpu"}
    assert on_cpu == dict.fromkeys(ops, "pass")
    assert {(found.place, found.verdict) for found in report.findings} == {("xpu", "warn")}


def test_what_was_asked_for_and_is_not_there_is_skipped(sweep):
    source = "def tanh(x): return np.tanh(x)"
    report = sweep(source, ops=["relu"], effort="quick").report
    assert (report.verdict, {cell.detail for cell in report.cells}) == ("skipped", {"mine has no relu"})
    report = sweep(source, order=1, effort="quick").report
    assert [(cell.order, cell.verdict) for cell in report.cells] == [(0, "pass"), (1, "skipped")]
    assert sweep(source, ops=["relu"], require=["mine"]).report.verdict == "error"


def test_a_file_that_does_not_load_is_one_error(sweep):
    report = sweep("def tanh(x) return").report
    assert report.verdict == "error" and {found.fault for found in report.findings} == {1}
    assert "SyntaxError" in report.findings[0].detail


def test_an_imported_helper_is_no_kernel(sweep):
    report = sweep("from math import erf\nfrom numpy import exp\ndef tanh(x): return np.tanh(x)", effort="quick").report
    assert {cell.op for cell in report.cells} == {"tanh"}


@pytest.mark.filterwarnings("error")
def test_making_a_lone_nan_positive_prints_no_warning():
    assert np.isnan(positive(np.array(np.nan)))
    np.testing.assert_array_equal(positive(np.array([np.nan, -2000, 0, 1])), [np.nan, 2000, 1, 2])


@pytest.mark.parametrize("seed", range(4))
def test_a_batch_of_matrices_is_taken_past_65535_though_a_vector_may_have_a_batch_too(seed):
    cases = Planner(find_op("matmul"), "float32", 0, (), "normal", seed).traced_cases()
    shapes = [[node.shape for node in case.traced.arguments.values()] for case in cases]
    assert any(len(x) == len(y) == 3 and x[0] > 65535 for x, y in shapes)
