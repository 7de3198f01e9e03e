"""A job's random inputs are the same on every machine and in every release."""

import hashlib

import numpy as np
import pytest
from scipy import stats

from crossplace.kernels.random import Fill

# A failure here means that stored jobs no longer reproduce. Mend the code; never these digests.
PINNED = {
    (Fill("uniform", -1, 1), "float64"): "da8541d74bd38d63",
    (Fill("uniform", -1, 1), "bfloat16"): "6d5374b140343246",
    (Fill("normal", 0.5, 2), "float64"): "bb707e256cb1ac8f",
    (Fill("normal", 0.5, 2), "float16"): "f04d35c4ef3e97e8",
    (Fill("integers", -5, 1000), "int64"): "cd1452ac9d2b4c69",
}


@pytest.mark.parametrize(("fill", "dtype"), PINNED, ids=str)
def test_draws_never_change(fill, dtype):
    drawn = fill.draw((3, 30_000), dtype, 7, "out@cot")
    assert hashlib.sha256(drawn.astype("<f8").tobytes()).hexdigest()[:16] == PINNED[fill, dtype]


@pytest.mark.parametrize(("fill", "dtype"), PINNED, ids=str)
def test_a_large_draw_is_compiled_and_starts_with_the_same_values(fill, dtype):
    drawn = fill.draw((2**20,), dtype, 7, "out@cot")[:90_000]
    assert hashlib.sha256(drawn.astype("<f8").tobytes()).hexdigest()[:16] == PINNED[fill, dtype]


def test_the_normal_draw_is_box_and_mullers():
    radius, angle = Fill("uniform", 0, 1).draw((100_000, 2), "float64", 0, "x").T
    want = np.sqrt(-2 * np.log(1 - radius)) * np.sin(np.pi * (angle - 0.5))
    np.testing.assert_allclose(Fill("normal", 0, 1).draw((100_000,), "float64", 0, "x"), want, atol=1e-6)


@pytest.mark.parametrize(("fill", "law"), [(Fill(), stats.uniform(-1, 2)), (Fill("normal", 3, 2), stats.norm(3, 2))])
def test_a_fill_follows_its_law(fill, law):
    assert stats.kstest(fill.draw((50_000,), "float64", 1, "x"), law.cdf).pvalue > 0.01


def test_integers_reach_both_ends_and_no_further():
    assert set(Fill("integers", -2, 3).draw((500,), "int32", 0, "ids").tolist()) == {-2, -1, 0, 1, 2}


def test_the_seed_and_the_name_both_count():
    assert len({Fill().draw((), "float64", seed, name).item() for seed in (0, 1) for name in "xy"}) == 4


def test_an_input_does_not_depend_on_the_rest_of_the_job(check):
    alone = check(op="tanh", inputs={"x": {"shape": [4]}}, places=["cpu"], seed=3)
    beside = check(op="add", inputs={"y": 1, "x": {"shape": [4]}}, places=["cpu"], seed=3, order=2)
    assert (alone.tensors["reference"]["x"] == beside.tensors["reference"]["x"]).all()
