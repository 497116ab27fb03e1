"""Writes and reads small videos."""

from fractions import Fraction

import av
import numpy as np

from support.builders import create_scene

FRAME_RATE = 10


def create_frames(count, size=(48, 64)):
    """Return `count` different frames."""
    return [create_scene(seed, size=size)[0] for seed in range(count)]


def write_video(path, frames, timestamps_ms=None, codec="libx264rgb", pixel_format="rgb24", configure=None, **options):
    """Write a video, which is lossless without encoder `options`. `configure(container, stream)` runs first."""
    muxer_options = {"movflags": "faststart"} if str(path).endswith(".mp4") else {}
    time_base = Fraction(1, 1000 if timestamps_ms else FRAME_RATE)
    with av.open(str(path), "w", container_options=muxer_options) as container:
        stream = container.add_stream(codec, FRAME_RATE, options or {"crf": "0"})
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = pixel_format
        context.time_base = time_base
        if configure:
            configure(container, stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = timestamps_ms[index] if timestamps_ms else index
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_corrupt_video(path, *, truncate):
    """Write 40 frames, then truncate the file at its middle, or overwrite a range of bytes there."""
    content = write_video(path, create_frames(40), codec="libx264", pixel_format="yuv420p", g="5").read_bytes()
    middle = len(content) // 2
    tail = b"" if truncate else b"\xff" * 1500 + content[middle + 1500 :]
    path.write_bytes(content[:middle] + tail)
    return path


def read_video(path):
    """Return the frames and their timestamps in milliseconds."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    images = [frame.to_ndarray(format="rgb24") for frame in frames]
    return images, [round(1000 * frame.time) for frame in frames]
