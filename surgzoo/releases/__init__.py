"""Releases: trains the models of a catalog, and publishes those that reach their minimum test score."""

from surgzoo.releases.release import release
from surgzoo.releases.results import ReleaseResult

__all__ = ["ReleaseResult", "release"]
