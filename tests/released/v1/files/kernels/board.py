"""A device whose tanh gives 0 for the last of more than 32 elements, and whose relu always raises."""

import os
import time

import numpy as np

DTYPES = ["float32"]


def tanh(x):
    out = np.array(np.tanh(x))
    if out.size > 32 and not os.environ.get("BOARD_MENDED"):
        out.flat[-1] = 0
    return out


def square(x):
    while os.environ.get("BOARD_STALLED"):
        time.sleep(0.1)
    return x * x


def relu(x):
    raise RuntimeError("the board is on fire")
