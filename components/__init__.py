"""One folder a stage: `spec.py` declares it with light imports, and `run.py` does the work."""
