"""What travels over HTTP and into files: requests, reports and listings."""
