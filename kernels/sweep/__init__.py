"""Generating hard cases."""
