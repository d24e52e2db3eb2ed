from .api import merge, start, status, visit
from .description import describe
from .surveying import survey

__all__ = ["describe", "merge", "start", "status", "survey", "visit"]
