import numpy as np
import pytest

from crossplace.service.check.run import run_check
from crossplace.service.config import Limits
from crossplace.service.reporting.tensor_summaries import LEVELS, summarise
from crossplace.service.schemas.tensors import npy_bytes, npy_spec
from crossplace.workers.process.pool import Pool


def summary_of(x, out, op="square"):
    def packed(array):
        return npy_spec(npy_bytes(np.asarray(array)))

    job = {"op": op, "dtype": x.dtype.name, "order": 0, "inputs": {"x": packed(x)}, "places": []}
    job |= {"recorded": {"board": {"out": packed(out)}}}
    with Pool() as pool:
        found = summarise(run_check(job, pool, Limits()))
    return found["out"].places.get("board") if found else None


def outside(plane):
    levels = np.array([list(map(int, row)) for row in plane.rows])
    return np.argwhere(levels > LEVELS.index(1)).tolist()


def test_one_bad_element_in_a_million_shows_along_every_pair_of_axes():
    x = np.ones((10, 1, 250, 400), np.float32)
    out = x.copy()
    out[7, 0, 249, 123] = 1.5
    summary = summary_of(x, out)
    assert {tuple(plane.axes): outside(plane) for plane in summary.heat} == {
        (2, 3): [[249 // 4, 123 // 7]],
        (0, 3): [[7, 123 // 7]],
        (0, 2): [[7, 249 // 4]],
    }
    worst = summary.worst[0]
    assert (worst.index, worst.got, worst.want) == ([7, 0, 249, 123], {"board": 1.5}, 1)
    assert (summary.ulps[0], summary.ulps[-1]) == (999_999, 1)


@pytest.mark.parametrize("shape", [(5000,), (70, 130), (3, 3, 2), (512, 256), (40, 50, 60)])
def test_the_worst_elements_are_those_of_a_full_sort(shape):
    x = np.ones(shape, np.float32)
    out = x + np.random.default_rng(0).random(shape, np.float32)
    out.flat[:3] = [5, 7, 6]  # several in one block
    ranked = np.argsort(-out, axis=None, kind="stable")[:8]
    assert [e.index for e in summary_of(x, out).worst] == np.transpose(np.unravel_index(ranked, shape)).tolist()


def test_ulps_are_those_of_the_dtype_at_the_reference():
    x = np.float16([1, 1, 1, 32, 0, 2])
    out = x * x + np.float16([0, 2**-10, 3 * 2**-10, 1, 2**-23, np.nan])
    assert summary_of(x, out).ulps == [1, 0, 2, 1, 1, 0, 0, 0, 0, 1]


def test_scalars_are_summarised_and_empty_or_misshapen_results_are_not():
    scalar = summary_of(np.float32(2), np.float32(np.inf))
    assert (scalar.worst[0].index, scalar.heat[0].rows) == ([], [str(len(LEVELS))])
    assert summary_of(np.ones((0, 3), np.float32), np.ones((0, 3), np.float32)) is None
    assert summary_of(np.ones(3, np.float32), np.ones(4, np.float32)) is None
