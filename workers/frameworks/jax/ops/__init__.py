"""The catalogue's ops as JAX calls."""
