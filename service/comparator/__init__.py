"""From what places computed to verdicts. Nothing here needs a web or database library."""
