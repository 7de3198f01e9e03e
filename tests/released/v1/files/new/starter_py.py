import numpy as np

DTYPES = ["float32"]  # also float64, float16, bfloat16, int32 and int64


def tanh(x):
    # The hyperbolic tangent. Takes x and gives out.
    return np.tanh(x)


def tanh_grad(x, out_cot):
    # Takes x, out@cot and gives x@grad.
    return out_cot * (1 - np.tanh(x) * np.tanh(x))


def tanh_double_grad(x, out_cot, x_grad_cot):
    # Takes x, out@cot, x@grad@cot and gives x@grad2, out@cot@grad2.
    raise NotImplementedError("not written yet")


def softmax(x, *, axis=-1):
    # exp(x) / Σ exp(x) along `axis`. -inf masks an element. Takes x and gives out.
    raise NotImplementedError("not written yet")


def softmax_grad(x, out_cot, *, axis=-1):
    # Takes x, out@cot and gives x@grad.
    raise NotImplementedError("not written yet")


def softmax_double_grad(x, out_cot, x_grad_cot, *, axis=-1):
    # Takes x, out@cot, x@grad@cot and gives x@grad2, out@cot@grad2.
    raise NotImplementedError("not written yet")
