"""The adapter for NumPy."""
