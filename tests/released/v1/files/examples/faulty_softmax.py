"""A softmax with a fault that small tests miss: it looks for each row's maximum in the first block only.

crossplace sweep --place examples/faulty_softmax.py
"""

import numpy as np

DTYPES = ["float32"]
BLOCK = 1024


@np.errstate(all="ignore")
def softmax(x):
    e = np.exp(x - x[..., :BLOCK].max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)
