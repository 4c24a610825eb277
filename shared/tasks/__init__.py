"""Tasks: their kinds, labels and samples."""
