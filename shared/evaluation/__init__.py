"""The metrics, baselines and figures that a kind of task chooses from."""
