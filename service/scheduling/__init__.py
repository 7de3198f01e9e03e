"""The queue of jobs and sweeps, and the executors that run them."""
