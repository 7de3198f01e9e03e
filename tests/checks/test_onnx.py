"""ONNX's expected outputs were computed by other people's code, so they test what our formulas mean."""

import pytest
from onnx_cases import TRANSLATIONS, collected

TYPED_TO_FOUR_PLACES = {
    "test_averagepool_2d_ceil_last_window_starts_on_pad"
}  # its expected output is a rounded literal


def _is_right(result):
    return result.verdict == "pass" or (result.verdict == "skipped" and result.blind)


@pytest.mark.parametrize("op", TRANSLATIONS)
def test_its_cases_pass_as_recorded_results(check, op):
    jobs = collected()[0][op]
    assert jobs
    for name in jobs.keys() & TYPED_TO_FOUR_PLACES:
        jobs[name]["atol"] = 1e-4
    results = [(name, result) for name, job in jobs.items() for result in check(**job).results]
    assert [(name, r.verdict, r.detail, r.worst) for name, r in results if not _is_right(r)] == []
