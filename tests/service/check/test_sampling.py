"""Jobs that are judged by some rows. The boundaries are lowered here, since real ones take minutes and gigabytes."""

import numpy as np
import pytest

from crossplace import Refused
from crossplace.kernels.case import Tensor
from crossplace.kernels.dtypes import FLOAT16
from crossplace.kernels.independence import independent_axes
from crossplace.kernels.random import Fill
from crossplace.kernels.rows import Rows
from crossplace.service.check import sampled_results, sampling
from crossplace.service.check.plan import plan_job
from crossplace.service.config import Limits
from crossplace.service.schemas.job import Job

KERNELS = """
    import numpy as np

    def read(x):
        return x.ravel()[(np.arange(x.size) % {}).reshape(x.shape)].astype("f4")

    def mean(x, axis): return read(x).mean(axis).astype(x.dtype)
    def tanh(x): return np.tanh(read(x)).astype(x.dtype)
    def softmax(x): return (np.exp(read(x)) / np.exp(read(x)).sum(-1, keepdims=True)).astype(x.dtype)
    def matmul(x, y): return (read(x) @ y.astype("f4")).astype(x.dtype)
    def exp(x): return np.exp(x)[1:]
"""
X = {"x": {"shape": [300, 4000]}}
JOBS = [
    {"op": "mean", "attrs": {"axis": 1}, "inputs": X},
    {"op": "tanh", "inputs": {"x": {"shape": [1_200_000]}}},
    {"op": "softmax", "inputs": X},
    {"op": "matmul", "inputs": X | {"y": {"shape": [4000, 3]}}},
]


@pytest.fixture
def wraps_at_a_million(monkeypatch):
    monkeypatch.setattr(sampling, "BOUNDARIES", {2**20: "2²⁰"})
    monkeypatch.setattr(sampled_results, "BOUNDARIES", {2**20: "2²⁰"})


def planned(limits=None, **job):
    return plan_job(Job(**job), limits or Limits(), ["cpu"])


@pytest.mark.parametrize("fill", [Fill(), Fill("normal", 0, 1), Fill("integers", 0, 99)])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_rows_that_are_drawn_alone_have_the_values_of_the_whole(fill, axis):
    rows, whole = Rows({"x": axis}, ((0, 1), (3, 2))), fill.draw((6, 7, 5), FLOAT16, 1, "x")
    alone = Tensor((6, 7, 5), FLOAT16, fill=fill, key=(1, "x"), fleeting=True).sample("x", rows)
    np.testing.assert_array_equal(alone.array(), whole.take([0, 3, 4], axis))


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job["op"])
def test_a_sound_kernel_passes_and_one_whose_offsets_wrap_fails_at_the_boundary(check_on, wraps_at_a_million, job):
    sound = check_on("sound.py", KERNELS.format(2**40)).results(dtype="float16", sample=True, **job)["out"]
    assert sound.verdict == "pass" and 0 < sound.sampled < 100_000
    wrong = check_on("wraps.py", KERNELS.format(2**20)).results(dtype="float16", sample=True, **job)["out"]
    assert wrong.verdict == "fail" and "past 2²⁰ elements of `x`" in wrong.detail
    assert wrong.worst.index[0] >= (2**20 if job["op"] == "tanh" else 2**20 // 4000)


def test_a_result_of_the_wrong_shape_fails(check_on):
    assert (
        check_on("sound.py", KERNELS.format(2**40)).results(op="exp", inputs=X, sample=True)["out"].cause
        == "wrong_shape"
    )


def test_the_real_boundaries_are_among_the_rows():
    inputs = {"x": {"shape": [25_000, 174_000]}}
    rows = planned(op="mean", dtype="float16", attrs={"axis": 1}, inputs=inputs, sample=True).case.rows
    assert {0, 24_999, *(offset // 174_000 + 1 for offset in (2**30, 2**31, 2**32))} <= set(rows.indices)


@pytest.mark.parametrize(
    ("job", "axes"),
    [
        ({"op": "sum", "attrs": {"axis": 0}, "inputs": X}, {"x": 1, "out": 0}),
        (
            {
                "op": "cumsum",
                "attrs": {"axis": 0},
                "inputs": {"x": {"shape": [99, 99], "fill": "constant", "value": 0}},
            },
            {"x": 1, "out": 1},
        ),
        ({"op": "matmul", "inputs": dict.fromkeys("xy", {"shape": [99, 99]})}, {"x": 0, "out": 0}),  # noqa: RUF024
    ],
)
def test_the_axis_is_one_whose_rows_are_independent(job, axes):
    assert planned(sample=True, **job).case.rows.axes == axes


def test_a_gradient_that_sums_over_the_rows_is_skipped(check):
    inputs = X | {"y": {"shape": [4000, 3]}}
    verdicts = check.verdicts(op="matmul", inputs=inputs, order=1, sample=True, places=["cpu"])
    assert verdicts == {"out": "pass", "x@grad": "pass", "y@grad": "skipped"}


def test_a_small_job_with_no_such_axis_is_judged_whole(check):
    out = check.results(op="sum", inputs={"x": {"shape": [99]}}, sample=True, places=["cpu"])["out"]
    assert (out.verdict, out.sampled) == ("pass", None)


@pytest.mark.parametrize(
    ("job", "why"),
    [
        ({"op": "tanh", "inputs": {"x": {"shape": [2**31]}}}, '"sample": true'),
        ({"op": "sum", "inputs": {"x": {"shape": [2**31]}}, "sample": True}, "no axis"),
        ({"op": "tanh", "inputs": {"x": {"shape": [2**31]}}, "sample": True}, "About 268,435,456 of its"),
        ({"op": "tanh", "inputs": X, "sample": True, "repeat": 2}, "does not go with sample"),
        ({"op": "tanh", "inputs": {"x": {"shape": [2**26]}}}, 'would fit. Use fewer, or "sample": true'),
    ],
)
def test_what_cannot_fit_is_refused_with_what_would(job, why):
    with pytest.raises(Refused, match=why):
        planned(Limits(memory_limit=2**30, max_memory=2**30), **job)


@pytest.mark.parametrize(
    ("op", "attrs"), [("clip_by_norm", {"max_norm": 200}), ("dynamic_quantize", {"per": "tensor"})]
)
def test_rows_that_share_a_figure_of_the_whole_tensor_are_not_sampled(op, attrs):
    assert planned(op=op, attrs=attrs, inputs={"x": {"shape": [8000, 64]}}, sample=True).case.rows is None


@pytest.mark.parametrize(
    "job",
    [
        {"op": "triu", "attrs": {"diagonal": -2000}},
        {"op": "tril", "attrs": {"diagonal": 200}},
        {"op": "slice", "attrs": {"axes": [0, 1], "starts": [1, 1], "ends": [4, 4]}, "order": 1},
    ],
    ids=lambda job: job["op"],
)
def test_no_axis_is_taken_along_which_far_rows_are_treated_otherwise_than_the_first(job):
    assert planned(inputs={"x": {"shape": [4000, 300]}}, sample=True, **job).case.rows is None


@pytest.mark.parametrize("op", ["unbind", "unstack"])
def test_a_job_with_a_result_for_each_row_is_sampled_along_another_axis(op):
    assert planned(op=op, inputs={"x": {"shape": [40, 30]}}, sample=True).case.rows.axes["x"] == 1


def test_rows_that_are_read_at_a_label_are_sampled():
    inputs = {"logits": {"shape": [400, 30]}, "label": {"shape": [400, 1], "fill": "integers", "high": 30}}
    rows = planned(op="softmax_with_cross_entropy", inputs=inputs, order=1, sample=True).case.rows
    assert rows.axes == dict.fromkeys(["logits", "label", "out", "out@cot", "logits@grad"], 0)


def test_an_inner_axis_of_rows_that_are_read_at_a_label_is_sampled():
    inputs = {"logits": {"shape": [2, 400, 30]}, "label": {"shape": [2, 400, 1], "fill": "integers", "high": 30}}
    assert planned(op="softmax_with_cross_entropy", inputs=inputs, sample=True).case.rows.axes["out"] == 1


@pytest.mark.parametrize("first_labels", [7, -100])
def test_a_gradient_that_is_divided_by_the_count_of_labels_has_no_independent_rows(first_labels):
    inputs = {"self": {"shape": [50, 400]}, "target": {"data": [first_labels] * 10 + [3] * 40, "dtype": "int64"}}
    assert list(independent_axes(planned(op="aten.nll_loss", inputs=inputs).case)) == []


def test_rows_are_not_independent_though_only_one_element_of_each_depends_on_the_others():
    program = [
        {"op": "cumsum", "in": ["t"], "attrs": {"axis": 0}, "out": ["sums"]},
        {"op": "concat", "in": ["x", "sums"], "attrs": {"axis": 1}, "out": ["y"]},
    ]
    inputs = {"x": {"shape": [50, 400]}, "t": {"shape": [50, 1]}}
    assert planned(program=program, inputs=inputs, fetch=["y"], sample=True).case.rows is None
