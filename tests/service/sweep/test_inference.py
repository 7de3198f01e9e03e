"""A custom op gets valid and hard cases from its formula and its example alone."""

from typing import Annotated, Literal

import numpy as np
import pytest
from annotated_types import Le

from crossplace.kernels.declare import Fixed, Index, Op
from crossplace.kernels.errors import Refused
from crossplace.kernels.generate.case_spec import drawn
from crossplace.kernels.generate.planner import Planner


def cases(formula, attrs=None, **example):
    """The attributes and the inputs of each case of a normal sweep."""
    op = Op(formula.__name__, formula, example=example, example_attrs=attrs or {}, source=("mine.py", ""))
    planned = (case for case in Planner(op, "float32", 0, None, "normal", 0).traced_cases() if case.work < 300_000)
    return [case.program.single.attrs | case.arrays() for _, case in drawn(planned)]


def softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def by_one_hot(x, label: Index, *, ignore_index=-100):
    return np.where(label == ignore_index, 0, np.where(label[:, None] == np.arange(x.shape[1]), x, 0).sum(-1))


def by_take(x, label: Index, *, ignore_index=-100):
    live = label != ignore_index
    return live * np.take_along_axis(x, np.where(live, label, 0)[:, None], -1)[:, 0]


def by_flat_index(x, label: Index, *, ignore_index=-100):
    return x.ravel()[np.where(label == ignore_index, 0, label) + np.arange(len(x)) * x.shape[1]]


@pytest.mark.parametrize("formula", [by_one_hot, by_take, by_flat_index])
def test_labels_fill_the_axis_that_they_index_and_never_pass_it(formula):
    found = cases(formula, x=(4, 7), label=[0, 2, 2, 1])
    live = [(c["label"][c["label"] != c["ignore_index"]], c["x"].shape[1]) for c in found]
    assert all(((labels >= 0) & (labels < classes)).all() for labels, classes in live)
    assert any(classes > 1000 and classes - 1 in labels for labels, classes in live)
    assert any((c["label"] == c["ignore_index"]).any() and c["ignore_index"] == -100 for c in found)


def searched(x, starts: Index):
    sequence = (starts[None, :] <= np.arange(len(x))[:, None]).sum(-1)
    return np.where(sequence[:, None] == sequence, 1.0, 0.0) @ x


def sliced(x, starts: Index):
    at = np.arange(len(x))
    return ((starts[:-1, None] <= at) & (at < starts[1:, None])) @ x


@pytest.mark.parametrize("formula", [searched, sliced])
def test_offsets_rise_from_zero_to_the_number_of_rows(formula):
    found = [(c["starts"], len(c["x"])) for c in cases(formula, x=(7, 4), starts=[0, 3, 7])]
    assert all(s[0] == 0 and s[-1] == rows and np.diff(s).min() >= 0 for s, rows in found)
    assert any(np.diff(s).min() == 0 and rows > len(s) for s, rows in found)
    assert any(len(s) > 30 for s, _ in found) and any(rows > 250 for _, rows in found)


def test_counts_add_up_to_the_number_of_rows():
    def grouped(x, w, counts: Index):
        group = (np.arange(len(x))[:, None] >= counts.cumsum()).sum(-1)
        return x * w[group]

    found = cases(grouped, x=(9, 4), w=(3, 4), counts=[2, 4, 3])
    assert len(found) > 150 and all(c["counts"].sum() == len(c["x"]) and c["counts"].min() >= 0 for c in found)


def test_lengths_reach_the_end_and_are_zero_only_where_that_is_defined():
    def masked_softmax(x, lengths: Index):
        return softmax(np.where(np.arange(x.shape[1]) < lengths[:, None], x, -1e30))

    def masked_sum(x, lengths: Index):
        return (x * (np.arange(x.shape[1]) < lengths[:, None])).sum(-1)

    for formula, least in ((masked_softmax, 1), (masked_sum, 0)):
        found = cases(formula, x=(3, 8), lengths=[2, 5, 6])
        assert min(c["lengths"].min() for c in found) == least
        assert max(c["lengths"].max() - c["x"].shape[1] for c in found) == 0
        assert any((np.diff(c["lengths"]) < 0).any() for c in found)


def test_rows_that_are_overwritten_are_distinct_and_rows_that_are_added_repeat():
    def write(cache, new, slots: Index):
        hit = slots == np.arange(len(cache))[:, None]
        return np.where(hit.any(-1)[:, None], hit @ new, cache)

    def add(cache, new, slots: Index):
        return cache + (slots == np.arange(len(cache))[:, None]) @ new

    for formula, repeats in ((write, False), (add, True)):
        found = cases(formula, cache=(9, 4), new=(3, 4), slots=[7, 0, 4])
        assert len(found) > 100 and any(len(set(c["slots"])) < len(c["slots"]) for c in found) == repeats


def test_integers_that_index_nothing_keep_the_examples_range_and_type():
    def dequantise(scale, q: Index, packed: Index):
        return scale * q + (packed >> 4)

    q, packed = {"shape": [5], "low": -128, "high": 128}, {"data": [18, 200, 7, 90, 3], "dtype": "int32"}
    found = cases(dequantise, scale=(5,), q=q, packed=packed)
    for name, ends, dtype in (("q", (-128, 127), np.int64), ("packed", (0, 255), np.int32)):
        joined = np.concatenate([c[name] for c in found])
        assert (joined.min(), joined.max(), joined.dtype) == (*ends, dtype)


def halves(x, table: Fixed):
    h = x.shape[-1] // 2
    return x[:, :h] * table + x[:, h : 2 * h]


def heads(x, scale):
    return (x.reshape(len(x), *scale.shape) * scale).sum(-1)


def shared_heads(q, k):
    return q * np.repeat(k, len(q) // len(k), 0)


def one_more(x, edges):
    return x * (edges[1:] - edges[:-1])


def in_blocks(x, scale):
    return (x.reshape(-1, 32) * scale[:, None]).ravel()


def coordinates(p):
    return p[:, 0] * p[:, 1] - p[:, 2]


@pytest.mark.parametrize(
    ("formula", "example", "tied"),
    [
        (halves, {"x": (5, 12), "table": (5, 6)}, lambda x, table: x[1] == 2 * table[1]),
        (heads, {"x": (5, 24), "scale": (4, 6)}, lambda x, scale: x[1] == scale[0] * scale[1]),
        (shared_heads, {"q": (8, 5), "k": (2, 5)}, lambda q, k: q[0] % k[0] == 0),
        (one_more, {"x": (4,), "edges": (5,)}, lambda x, edges: edges[0] == x[0] + 1),
        (in_blocks, {"x": (96,), "scale": (3,)}, lambda x, scale: x[0] == 32 * scale[0]),
        (coordinates, {"p": (5, 3)}, lambda p: p[1] == 3),
    ],
)
def test_tied_sizes_stay_tied_and_still_vary(formula, example, tied):
    found = [[c[name].shape for name in example] for c in cases(formula, **example)]
    assert len(found) > 100 and all(tied(*shapes) for shapes in found)
    assert {2, 33, 257} <= {shapes[-1][0] for shapes in found}


def test_with_no_example_an_axis_that_is_halved_is_even():
    def glu(x):
        h = x.shape[-1] // 2
        return x[..., :h] * np.tanh(x[..., h:])

    widths = {c["x"].shape[-1] for c in cases(glu)}
    assert {2, 66, 2050} <= widths and all(n % 2 == 0 for n in widths)


def windowed(x, *, window=4):
    back = np.arange(len(x))[:, None] - np.arange(len(x))
    return softmax(np.where((back >= 0) & ((back < window) if window > 0 else True), x @ x.T, -np.inf))


def always_windowed(x, *, window=4):
    back = np.arange(len(x))[:, None] - np.arange(len(x))
    return softmax(np.where((back >= 0) & (back < window), x @ x.T, -1e30))


def capped(x, *, window: float = 30.0):
    return window * np.tanh(x / window) if window else x


def limited(x, *, window: Annotated[int, Le(4)] | None = None):
    return x if window is None else x * window


def listed(x, *, window: Literal[4, 8] = 4):
    return x * window


@pytest.mark.parametrize(
    ("formula", "values"),
    [
        (windowed, {-1, 0, 1, 3, 4, 5, 8, 67}),
        (always_windowed, {1, 3, 4, 5, 8, 67}),
        (capped, {0.0, 0.25, 11.1, 30.0}),
        (limited, {None, 1, 2, 3, 4}),
        (listed, {4, 8}),
    ],
)
def test_an_attribute_takes_the_values_that_the_formula_allows(formula, values):
    assert {c["window"] for c in cases(formula, x=(6, 3))} == values


def test_a_number_of_groups_divides_its_axis():
    def group_mean(x, *, groups=4):
        return x.reshape(len(x), groups, -1).mean(-1)

    found = cases(group_mean, x=(5, 12))
    assert {c["groups"] for c in found} == {1, 3, 4, 5, 8}


def test_what_goes_into_a_softmax_is_masked_but_no_row_whole():
    def causal(x, bias: Fixed):
        return softmax(np.where(np.tri(*bias.shape, dtype=bool), x @ x.T + bias, -np.inf))

    masks = [c["bias"] <= np.finfo(np.float32).min for c in cases(causal, x=(6, 3), bias=(6, 6))]
    assert any(mask.any() for mask in masks) and not any(mask[0, 0] for mask in masks)


def test_probabilities_stay_within_the_examples_range():
    def logit(p):
        return np.log(p / (1 - p))

    found = cases(logit, p={"shape": [9], "low": 0, "high": 1})
    assert all(((c["p"] > 0) & (c["p"] < 1)).all() for c in found) and len(found) > 50


def test_a_list_has_hundreds_of_tensors_of_many_lengths():
    def scaled(*x):
        return [2 * part for part in x]

    lengths = [[x.size for x in c.values()] for c in cases(scaled)]
    assert any(len(each) >= 300 for each in lengths) and any(len(each) > 100 and 0 in each for each in lengths)


def product(x, w):
    return x @ w


def rows(w, ids: Index):
    return w[ids]


def padded(x, *, width):
    return np.pad(x, width)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [(product, r'add example=\{"x": \(…\), "w"'), (rows, '"ids": .*"high"'), (padded, 'example_attrs={"width"')],
)
def test_where_nothing_can_be_inferred_it_says_what_to_add(formula, advice):
    with pytest.raises(Refused, match=advice):
        cases(formula)


def ranked(x, *, k=2):
    return softmax(np.where((x[:, None, :] > x[:, :, None]).sum(-1) < k, x, -np.inf))


def leading(x, *, k=2):
    return np.concatenate([-x[:, :k], x[:, k:]], -1)


@pytest.mark.parametrize("formula", [ranked, leading])
def test_an_attribute_that_counts_elements_never_passes_their_axis(formula):
    found = [(c["k"], c["x"].shape[1]) for c in cases(formula, x=(5, 8))]
    assert all(k <= n for k, n in found) and {(2, 2), (2, 33)} <= set(found) and any(k == 4 for k, _ in found)


def test_the_size_of_a_group_sets_the_axis_that_is_cut_into_groups():
    def dequantise(w, scales, *, group=8):
        return w * np.repeat(scales, group, 0)

    found = cases(dequantise, w=(24, 5), scales=(3, 5))
    assert all(len(c["w"]) == c["group"] * len(c["scales"]) for c in found) and any(c["group"] == 16 for c in found)


def test_an_axis_that_a_formula_loops_over_stays_affordable():
    def scan(x, decay):
        states = [x[0]]
        for row in x[1:]:
            states.append(states[-1] * decay + row)
        return np.stack(states)

    lengths = {len(c["x"]) for c in cases(scan, x=(6, 4), decay=(4,))}
    assert {2, 33, 257} <= lengths and max(lengths) < 1000


def partly_rotated(x, table: Fixed):
    h = table.shape[1]
    return np.concatenate([x[:, :h] * table + x[:, h : 2 * h], x[:, 2 * h :]], -1)


def decoded(x, table):
    at = np.arange(x.shape[1])[:, None] + table.shape[1] - x.shape[1]
    return softmax(np.where(np.arange(table.shape[1]) <= at, x.T @ table, -np.inf))


@pytest.mark.parametrize(
    ("formula", "example", "spare"),
    [
        (partly_rotated, {"x": (5, 16), "table": (5, 3)}, lambda x, table: x - 2 * table),
        (decoded, {"x": (4, 5), "table": (4, 9)}, lambda x, table: table - x),
    ],
)
def test_an_axis_that_must_hold_another_grows_with_it(formula, example, spare):
    found = [(c["x"].shape[1], c["table"].shape[1]) for c in cases(formula, **example)]
    assert min(spare(*sizes) for sizes in found) == 0 and max(spare(*sizes) for sizes in found) > 1000
    assert max(map(min, found)) > 100


def test_a_number_of_bits_is_never_zero():
    def quantise(x, *, bits=8):
        return np.rint(x * (2.0**bits - 0.5))

    assert {c["bits"] for c in cases(quantise, x=(5,))} == {1, 7, 8, 9, 16}


def test_top_k_by_rank_is_judged_and_a_kernel_that_keeps_one_too_many_fails(sweep):
    source = """
        import crossplace
        @crossplace.op(example={"x": (5, 8)})
        def top(x, *, k=2): return np.where((x[:, None, :] > x[:, :, None]).sum(-1) < k, x, 0)
        def top_forward(x, k=2): return np.where(x >= np.sort(x)[:, -k, None], x, 0)
    """
    assert sweep(source, effort="quick").report.verdict == "pass"
    assert sweep(source.replace("[:, -k, None]", "[:, -k - 1 :][:, :1]"), effort="quick").report.verdict == "fail"
