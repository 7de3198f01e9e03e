"""PyTorch, Paddle and JAX behind one interface, for their own ops and for kernel files that use their tensors.

`NAME/backend.py` moves tensors and differentiates. `NAME/ops/` has a function for each catalogue op, which translates
its attributes and calls the framework. Those two import the framework, so only a place's process loads them.
"""
