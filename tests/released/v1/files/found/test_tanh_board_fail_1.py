"""A finding of crossplace. It needs only NumPy and the kernel file, and passes once the kernel is right."""

import base64
import inspect
import io
import runpy
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest


def laid_out(buffer, shape, strides):
    return np.ndarray(shape, buffer.dtype, buffer.view(np.uint8), strides=[n * buffer.itemsize for n in strides])


def unpacked(text):
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))))


FOUND = 'tanh on board, float32, out: 1 of 33 elements is wrong beyond any rounding: the wrong elements are zero; only the tail is wrong: from index 32 of 33 on axis 0'
KERNEL_FILE = 'kernels/board.py'
EARLIER = []
CALL = (['tanh_forward', 'tanh'], [
    np.full((33,), 1.0, np.float32),  # x
], {})
RESULT = 0  # which of those returned
DTYPE = np.float32
WANT = np.full((33,), 0.7615941559557649, np.float64)
BUDGET = np.full((33,), 7.26312786060109e-07, np.float64)  # NaN: any value will do
IN_PLACE = False
RUNS = 1


def run(kernels, names, arguments, attrs):
    found = [kernels[name] for name in names if name in kernels and not hasattr(kernels[name], "declared_op")]
    if not found:
        raise NotImplementedError(names[-1])
    parameters = inspect.signature(found[0]).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    with np.errstate(all="ignore"):
        returned = found[0](*arguments, **{k: v for k, v in attrs.items() if takes_all or k in parameters})
    return returned if isinstance(returned, (tuple, list)) else [returned]


def test_the_kernel():
    beside = Path(__file__).with_name(Path(KERNEL_FILE).name)
    file = beside if beside.exists() else Path(KERNEL_FILE)
    sys.path.append(str(file.parent))
    kernels = runpy.run_path(str(file))
    for call in EARLIER:
        try:
            run(kernels, *call)
        except NotImplementedError:
            pass

    before = [argument.tobytes() for argument in CALL[1]]
    got = run(kernels, *CALL)[RESULT]
    got = np.zeros(WANT.shape, DTYPE) if got is None else np.array(got)
    assert IN_PLACE or before == [argument.tobytes() for argument in CALL[1]], "an input was overwritten"
    assert (got.shape, got.dtype) == (WANT.shape, DTYPE)
    for _ in range(RUNS - 1):
        assert np.array(run(kernels, *CALL)[RESULT]).tobytes() == got.tobytes(), "two runs differ"

    with np.errstate(all="ignore"):
        rounded, wide = WANT.astype(DTYPE).astype(WANT.dtype), got.astype(WANT.dtype)
        near = np.isfinite(BUDGET) & (np.abs(wide - WANT) <= BUDGET)
        right = near | (wide == rounded) | (np.isnan(wide) & np.isnan(WANT)) | np.isnan(BUDGET)
    if not right.all():
        at = tuple(int(i) for i in np.argwhere(~right)[0])
        pytest.fail(f"at {list(at)}: got {wide[at]}, want {WANT[at]} ± {BUDGET[at]:.2g}")
