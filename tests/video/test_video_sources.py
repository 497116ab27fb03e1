"""Errors for sources that cannot be opened."""

import socket

import numpy as np
import pytest

from surgzoo import SurgzooError
from surgzoo.errors import ConfigError, CorruptVideoError
from surgzoo.video import is_live, open_source


@pytest.fixture
def closed_address():
    """A loopback address that is reserved for the test and refuses connections."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved_socket.getsockname()[1]}"


@pytest.mark.parametrize(
    ("protocol", "message"),
    [("srt", "wheel lacks the protocol 'srt'"), ("rist", "'rist' is not supported"), ("RTSP", "connection refused")],
)
def test_stream_error_names_the_cause(closed_address, protocol, message):
    url = f"{protocol}://admin:secret@{closed_address}"
    assert is_live(url)
    with pytest.raises(SurgzooError, match=message) as caught:
        open_source(url)
    assert "secret" not in str(caught.value)
    assert not isinstance(caught.value, CorruptVideoError)


def test_stream_error_omits_credentials_and_path(closed_address):
    message = rf"^rtsp://{closed_address} cannot be opened as a video \(connection refused\)"
    with pytest.raises(SurgzooError, match=message):
        open_source(f"rtsp://admin:s@cret@{closed_address}/key123")


def test_stream_without_data_times_out(monkeypatch):
    monkeypatch.setattr("surgzoo.video.reader.STREAM_TIMEOUT", 1)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(SurgzooError, match="no data for 1 s"):
        open_source(f"tcp://127.0.0.1:{server.getsockname()[1]}")


def test_playlist_file_makes_no_network_request(hub, tmp_path):
    playlist_path = tmp_path / "clip.m3u8"
    playlist_path.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{hub.url}/a.ts\n#EXT-X-ENDLIST")
    with pytest.raises(SurgzooError, match="cannot be opened"):
        open_source(playlist_path)
    assert hub.requests == []


@pytest.mark.parametrize("source", [np.zeros((8, 8, 3), np.uint8), None])
def test_open_source_raises_for_a_non_iterable_or_a_single_frame(source):
    with pytest.raises(ConfigError, match="source: expected"):
        open_source(source)
