import io
import urllib.error
import urllib.request

import numpy as np
import pytest
from PIL import Image

from surgzoo.video.preview import PreviewServer

open_url = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def read_next_image(response):
    content = b""
    while not content.endswith(b"\xff\xd9\r\n--frame\r\n"):
        content += response.readline()
    _, _, jpeg = content.partition(b"\r\n\r\n")
    return Image.open(io.BytesIO(jpeg))


def test_preview_requires_the_secret_path():
    with PreviewServer() as server, pytest.raises(urllib.error.HTTPError, match="404"):
        open_url(f"http://127.0.0.1:{server.server_port}/frames")


def test_preview_streams_each_published_image():
    with PreviewServer() as server:
        assert b'src="frames"' in open_url(server.url).read()
        with open_url(f"{server.url}frames") as response:
            for color in ((200, 30, 30), (30, 30, 200)):
                server.publish_image(np.full((16, 16, 3), color, np.uint8))
                assert read_next_image(response).getpixel((8, 8)) == pytest.approx(color, abs=3)
