"""A model zoo for surgical image segmentation."""

import lazy_loader

from surgzoo._version import __version__ as __version__

# Importing torch takes seconds, so each name of __init__.pyi is imported on first access.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
