"""The adapter for CuPy."""
