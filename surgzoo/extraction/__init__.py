"""Extracts frames from videos, for labelling. This package does not depend on models."""

from surgzoo.extraction.extract import extract_frames

__all__ = ["extract_frames"]
