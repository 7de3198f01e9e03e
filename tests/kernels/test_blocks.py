"""A block of rows that are computed apart has the whole's values, and away from ties its budgets."""

import numpy as np
import pytest

from crossplace.kernels.blocks import Block
from crossplace.kernels.budget.precision import strict
from crossplace.kernels.budget.reference import reference
from crossplace.kernels.catalogue import aten_ops, built_in
from crossplace.kernels.row_axes import row_axes
from crossplace.service.check.plan import plan_job
from crossplace.service.config import Limits
from crossplace.service.schemas.job import Job


def blocks_of_each_result(case):
    for name, node in case.traced.results.items():
        for axis, length in enumerate(node.shape):
            if length > 2 and (axes := row_axes(node, axis, {})):
                yield name, Block(case, axes, (name,), range(1, length), length)


def compared(**job):
    """Give the axes that were cut, by result."""
    case, cut = plan_job(Job(**job), Limits(), []).case, {}
    for name, block in blocks_of_each_result(case):
        precision = strict(case.precision_of(name))
        whole = reference({name: case.traced.results[name]}, case.arrays().get, precision)[name]
        value, budget = reference(block.results, block.argument, precision)[name]
        np.testing.assert_allclose(value, block.of_result(name, whole.value), rtol=1e-9, atol=1e-12, err_msg=name)
        np.testing.assert_allclose(budget, block.of_result(name, whole.budget), rtol=1e-4, err_msg=name)
        cut.setdefault(name, []).append(block.axis_of(name))
    return cut


@pytest.mark.parametrize("ops", [built_in, aten_ops])
def test_every_op(ops):
    assert sum(bool(compared(op=op.name)) for op in ops().values()) > len(ops()) / 2


def shaped(**shapes):
    return {name: {"shape": shape} for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("job", "cut"),
    [
        ({"op": "softmax", "inputs": shaped(x=[3, 4, 5])}, {"out": [0, 1], "x@grad": [0, 1]}),
        ({"op": "mean", "inputs": shaped(x=[3, 4])}, {"x@grad": [0, 1]}),
        ({"op": "cumsum", "attrs": {"axis": 0}, "inputs": shaped(x=[3, 4])}, {"out": [1], "x@grad": [1]}),
        ({"op": "triu", "attrs": {"diagonal": -2}, "inputs": shaped(x=[6, 4])}, {"out": [0, 1], "x@grad": [0, 1]}),
        (
            {"op": "matmul", "inputs": shaped(x=[3, 4, 5], y=[5, 6])},
            {"out": [0, 2], "x@grad": [0, 2], "y@grad": [0, 1]},
        ),
        (
            {"op": "conv2d", "attrs": {"paddings": [1, 1]}, "inputs": shaped(input=[3, 4, 5, 5], filter=[3, 4, 3, 3])},
            {"out": [0], "input@grad": [0]},
        ),
    ],
    ids=lambda job: job.get("op", ""),
)
def test_the_axes_whose_rows_are_computed_apart(job, cut):
    assert compared(**job) == cut
