"""Fast-forward steps the early cycles of a run, and integrates the late ones in log time."""
