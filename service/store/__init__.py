"""What the service keeps: jobs, sweeps and their results in a database, tensors in a folder."""
