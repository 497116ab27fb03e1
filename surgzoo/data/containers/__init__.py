"""Files that contain many frames, which are extracted into the private cache. `__all__` lists what plugins use."""

from surgzoo.data.containers.budget import ExtractionBudget
from surgzoo.data.containers.cached_directory import extract_once

__all__ = ["ExtractionBudget", "extract_once"]
