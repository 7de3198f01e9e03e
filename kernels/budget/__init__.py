"""The reference: a formula in float64, each value carrying the error that an honest kernel would have made."""
