"""Working out the valid cases of a custom op from its formula and its example."""
