"""Have a running service judge results that were computed here: python examples/client.py [URL]"""

import sys

import numpy as np

from crossplace import Client

x = np.linspace(-3, 3, 101, dtype=np.float32)
recorded = {
    "numpy": {"out": np.tanh(x)},
    "pade": {"out": x * (27 + x * x) / (27 + 9 * x * x)},  # a cheap approximation
}

with Client(*sys.argv[1:]) as client:
    report = client.check(op="tanh", order=0, inputs={"x": x}, recorded=recorded, places=["cpu"])

for result in report.results:
    print(f"{result.place}: {result.verdict}, {result.budget_ratio:.3g} budgets")
