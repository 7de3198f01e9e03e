"""Running NumPy code on large arrays as a few compiled loops.

The budget's rules are written once, in NumPy calls. Given `Lazy` arrays, the same calls build a graph, which is
turned into C or CUDA. So the fast path has no arithmetic of its own.
"""
