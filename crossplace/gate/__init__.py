"""Results as a gate for CI: which findings are new, and the reports that a CI system shows."""
