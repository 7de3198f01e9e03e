"""The processes that places run in."""
