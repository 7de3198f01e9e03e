"""A small gain in a result that is one number shows only over a sweep's cases."""

import pytest
from scipy.stats import binomtest

from crossplace.kernels.dtypes import BFLOAT16
from crossplace.service.comparator.pooled_gain import bias

LOSS = """
    import crossplace

    DTYPES = ["bfloat16"]

    @crossplace.op
    def spread(x):
        return np.sqrt(np.sqrt(np.square(np.tanh(x)).sum() + 1)) * np.exp(np.tanh(x.max()))

    def spread_forward(x):
        wide = x.astype(float)
        out = {gain} * (np.square(np.tanh(wide)).sum() + 1) ** 0.25 * np.exp(np.tanh(wide.max()))
        return np.asarray(out).astype(x.dtype)
"""


def test_a_gain_that_no_case_shows_fails_the_sweep(sweep):
    (finding,) = sweep(LOSS.format(gain=1.012), order=0).report.findings
    assert (finding.verdict, finding.cause) == ("fail", "bias")
    assert "too large" in finding.detail and finding.detail.endswith("typically by 1.2%")


def test_its_sound_twin_passes(sweep):
    assert sweep(LOSS.format(gain=1), order=0).report.verdict == "pass"


@pytest.mark.parametrize(("beyond", "found"), [(145, False), (146, True)])
def test_the_count_is_that_of_the_binomial_tail(beyond, found):
    assert (binomtest(beyond, 200).pvalue <= 1e-10) == found
    assert bool(bias([0.99] * beyond + [1.0] * (200 - beyond), BFLOAT16, 0)) == found
