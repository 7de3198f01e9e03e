"""The places, and the processes that run them safely."""
