"""The catalogue, a file to a family. A formula in any file here is an op."""
