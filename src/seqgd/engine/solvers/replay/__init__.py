"""Gaussian replay: each task leaves a Gaussian for each class, which later stages draw from.

It is beyond the paper, and its constants are empirical. docs/gaussian-replay.md has the method.
"""
