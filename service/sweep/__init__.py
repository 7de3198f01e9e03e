"""Sweeps: many hard cases for each op, and the smallest case behind each result that does not pass."""
