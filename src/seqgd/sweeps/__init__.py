"""This package trains grids of runs, here or on a cluster. docs/sweeps.md describes them."""
