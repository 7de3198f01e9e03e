"""What the service keeps: jobs and results in a database, tensors in a folder."""
