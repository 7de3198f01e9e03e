"""What a trace takes for one node."""

import numpy as np

from crossplace.kernels.graph import as_node, tracing


def test_the_two_zeros_are_two_nodes():
    with tracing():
        zero, negative, again = as_node(0.0), as_node(-0.0), as_node(0.0)
    assert zero is again and [np.signbit(node.known()) for node in (zero, negative)] == [False, True]
