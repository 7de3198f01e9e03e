import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from crossplace.kernels.dtypes import DType, cast, keep_bits, quantise, round_to, to_fixed
from crossplace.kernels.layouts import LAYOUTS, fitted, lay_out, repeated, storage

BITS = np.random.default_rng(0).integers(0, 2**32, 200_000, np.uint32)
SINGLES = np.concatenate([BITS, BITS & 0xFFFF8000, BITS & 0xFFFFF000, BITS & 0x800FFFFF]).view(np.float32)


@pytest.mark.parametrize(
    ("name", "unit", "smallest", "largest"),
    [
        ("float16", 2.0**-11, 2.0**-24, 65504),
        ("bfloat16", 2.0**-8, 2.0**-133, 255 * 2.0**120),
        ("float32", 2.0**-24, 2.0**-149, (2**24 - 1) * 2.0**104),
    ],
)
def test_a_format_has_its_standard_figures(name, unit, smallest, largest):
    form = DType(name)
    assert (form.unit, form.smallest, form.largest) == (unit, smallest, largest)


def test_bfloat16_rounds_as_ml_dtypes_does_at_ties_subnormals_and_overflow():
    with np.errstate(all="ignore"):
        want = SINGLES.astype(ml_dtypes.bfloat16).astype(np.float32)
        np.testing.assert_array_equal(round_to(SINGLES, DType("bfloat16")), want)


def test_float64_is_rounded_once():
    just_above_a_tie = np.array([1 + 2.0**-8 + 2.0**-40])
    assert float(cast(just_above_a_tie, "bfloat16")[0]) == 1 + 2.0**-7


def test_tf32_keeps_ten_fraction_bits():
    x = SINGLES[np.isfinite(SINGLES)]
    bits = x[(np.abs(x) > 1e-37) & (np.abs(x) < 1e38)].view(np.uint32)
    to_even = (bits + 0xFFF + (bits >> 13 & 1)) & 0xFFFFE000
    assert (keep_bits(bits.view(np.float32), 11).view(np.uint32) == to_even).all()
    assert (keep_bits(bits.view(np.float32), 11, truncate=True).view(np.uint32) == bits & 0xFFFFE000).all()


def test_integers_round_half_to_even_on_the_scale_of_the_finite_elements():
    got = quantise(np.array([0.5, 1.5, -2.5, -32767, np.inf, np.nan]), 32767)
    np.testing.assert_array_equal(got, [0, 2, -2, -32767, np.inf, np.nan])
    assert (quantise(np.zeros(2), 32767) == 0).all()


def test_fixed_point_truncates_downward():
    assert to_fixed(np.array([0.3, -0.3]), 2).tolist() == [0.25, -0.5]


@pytest.mark.parametrize(
    ("layout", "strides"),
    [("contiguous", (12, 4, 1)), ("transposed", (1, 2, 6)), ("strided", (24, 8, 2)), ("channels_last", (12, 1, 3))],
)
def test_a_layout_has_its_strides(layout, strides):
    assert lay_out(np.arange(24.0).reshape(2, 3, 4), layout).strides == tuple(8 * n for n in strides)


@pytest.mark.parametrize(
    ("layout", "view"),
    [
        ("inner_transposed", np.empty((2, 4, 3)).swapaxes(1, 2)),
        ("outer_transposed", np.empty((3, 2, 4)).swapaxes(0, 1)),
        ("sliced", np.empty((2, 3, 7))[..., 1:-2]),
        ("offset", np.empty(25)[1:].reshape(2, 3, 4)),
        ("reversed", np.empty((2, 3, 4))[::-1, ::-1, ::-1]),
        ("broadcast_last", np.broadcast_to(np.empty((2, 3, 1)), (2, 3, 4))),
        ("broadcast_all", np.broadcast_to(np.empty(()), (2, 3, 4))),
        ("overlapping", np.lib.stride_tricks.sliding_window_view(np.empty((2, 6)), 4, -1)),
    ],
)
def test_a_layout_is_that_of_the_view_that_numpy_makes(layout, view):
    x = fitted(np.arange(24.0).reshape(2, 3, 4), layout)
    laid = lay_out(x, layout)
    assert (laid.strides, laid.tolist()) == (view.strides, x.tolist())
    assert storage(x, layout).offset == {"sliced": 1, "offset": 1, "reversed": 23}.get(layout, 0)


def test_broadcast_has_stride_zero():
    assert lay_out(repeated(np.arange(12.0).reshape(1, 3, 4)), "broadcast").strides[1:] == (0, 8)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=3),
    st.sampled_from(LAYOUTS),
    st.sampled_from(["float16", "bfloat16", "float64", "int32"]),
)
def test_any_layout_is_a_writable_copy_of_the_same_values(shape, layout, dtype):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(DType(dtype).numpy)
    laid = lay_out(x, layout)
    assert (laid.shape, laid.dtype, laid.tolist()) == (x.shape, x.dtype, x.tolist())
    assert laid.flags.writeable and not np.shares_memory(laid, x)
