"""Results as people read them: text, files, cells and regressions."""
