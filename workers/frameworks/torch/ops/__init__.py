"""The catalogue's ops as PyTorch calls."""
