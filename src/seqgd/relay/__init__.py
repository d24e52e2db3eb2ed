"""Training across sites that share only a file. docs/relay.md describes it.

Each site takes a `survey`, which `describe` puts into words. Anyone may `start` the relay from the
surveys. The sites then `visit` the file in turn, or visit copies of it that anyone may `merge`,
until its `status` says that it has converged. These names are imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
