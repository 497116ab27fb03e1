"""Frame sources (video files, streams, cameras) and H.264 encoding. This package does not depend on models."""

from surgzoo.video.reader import VIDEO_SUFFIXES, VideoFrame, VideoReader
from surgzoo.video.sources import FrameSource, is_live, open_source

__all__ = ["VIDEO_SUFFIXES", "FrameSource", "VideoFrame", "VideoReader", "is_live", "open_source"]
