"""`with_reference` has moved to levels.py."""

from seqgd.data.levels import with_reference

__all__ = ["with_reference"]
