"""The catalogue's ops as Paddle calls."""
