"""A kernel file of honest arithmetics that a CPU's libraries do not use. None of them may fail."""

import numpy as np

F = np.float32


def _toward_zero(x, bits):
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.trunc(fraction * 2.0**bits), exponent - bits)


def matmul(x, y):
    """A tensor core: exact products, 8 at a time, into an accumulator that is cut to float32's 24 bits."""
    a, b = x.astype(float), y.astype(float)
    total = a[:, :0] @ b[:0]
    for start in range(0, len(b), 8):
        total = _toward_zero(total + a[:, start : start + 8] @ b[start : start + 8], 24)
    return total.astype(x.dtype)


def conv2d(input, filter):
    """Winograd's F(2×2, 3×3). The transformed tiles are stored in the dtype, as a tensor core needs them."""
    tiles_in = F([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
    taps_in = F([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    back = F([[1, 1, 1, 0], [0, 1, -1, -1]])
    tiles = np.lib.stride_tricks.sliding_window_view(F(input), (4, 4), (2, 3))[:, :, ::2, ::2]
    u, v = (F((m @ x @ m.T).astype(input.dtype)) for m, x in ((taps_in, F(filter)), (tiles_in, tiles)))
    out = back @ np.einsum("ocij,nchwij->nohwij", u, v) @ back.T
    n, o, h, w = out.shape[:4]
    return out.swapaxes(3, 4).reshape(n, o, 2 * h, 2 * w).astype(input.dtype)


def layer_norm(x, scale, bias, epsilon=1e-5):
    """Welford's running mean and variance."""
    mean = squares = np.zeros((len(x), 1), F)
    for count, column in enumerate(F(x).T[..., None], 1):
        step = column - mean
        mean = mean + step / F(count)
        squares = squares + step * (column - mean)
    return ((F(x) - mean) / np.sqrt(squares / F(x.shape[1]) + F(epsilon)) * F(scale) + F(bias)).astype(x.dtype)


def sum(x, axis):
    """Blocks of 32 add their totals atomically, in float32, in any order."""
    blocks = F(x).reshape(len(x), -1, 32).sum(-1)
    return np.add.accumulate(np.random.default_rng(0).permuted(blocks, axis=1), 1)[:, -1].astype(x.dtype)


def gelu(x, approximate):
    """Every constant is rounded to the dtype, and so is every step."""
    held = x.dtype.type
    return held(0.5) * x * (held(1) + np.tanh(held(np.sqrt(2 / np.pi)) * (x + held(0.044715) * x * x * x)))


def softmax(x):
    """Fast math: exp goes through 2ˣ and keeps 22 bits, and the quotient is a product with a reciprocal."""
    e = _toward_zero(np.exp2((F(x) - F(x).max(-1, keepdims=True)) * F(np.log2(np.e))), 22)
    return (e * _toward_zero(1 / e.sum(-1, keepdims=True), 23)).astype(x.dtype)


def tanh(x):
    """NVIDIA's tanh.approx, good to 11 bits."""
    return _toward_zero(np.tanh(F(x)), 12).astype(x.dtype)
