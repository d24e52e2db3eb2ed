"""Sequential GD beside its baselines, at an equal budget. docs/compare.md describes them."""
