"""A live preview in the browser, served as MJPEG on loopback at a URL that other users cannot guess."""

import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import cv2
import numpy as np

_PAGE = b"""<!doctype html><title>surgzoo live</title><body style="margin:0;background:#000;color:#ccc">
<img src="frames" alt="The stream has ended." style="width:100vw;height:100vh;object-fit:contain;display:block">"""

_BOUNDARY = b"--frame\r\n"
_JPEG_QUALITY = 85
_SHUTDOWN_POLL_SECONDS = 0.05


class PreviewServer(ThreadingHTTPServer):
    """Serves the latest published image at `url`, from its construction until it is closed."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _PreviewHandler)
        self.secret_path = f"/{secrets.token_urlsafe(16)}/"
        self.url = f"http://127.0.0.1:{self.server_port}{self.secret_path}"
        self._condition = threading.Condition()
        self._image: np.ndarray | None = None
        self._is_closed = False
        threading.Thread(target=self.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], daemon=True).start()

    def publish_image(self, image: np.ndarray) -> None:
        with self._condition:
            self._image = image
            self._condition.notify_all()

    def wait_for_image(self, previous_image: np.ndarray | None) -> np.ndarray | None:
        """Return the latest image once it differs from `previous_image`, or None once the server is closed."""
        with self._condition:
            self._condition.wait_for(lambda: self._image is not previous_image or self._is_closed)
            return None if self._is_closed else self._image

    def server_close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self.shutdown()
        super().server_close()


class _PreviewHandler(BaseHTTPRequestHandler):
    server: PreviewServer

    def do_GET(self) -> None:
        with suppress(ConnectionError):  # the browser tab was closed
            if self.path == self.server.secret_path:
                self._send_headers("text/html")
                self.wfile.write(_PAGE)
            elif self.path == f"{self.server.secret_path}frames":
                self._send_headers("multipart/x-mixed-replace; boundary=frame")
                self._stream_images()
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, *arguments: Any) -> None:
        """Disable the request log."""

    def _send_headers(self, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()

    def _stream_images(self) -> None:
        self.wfile.write(_BOUNDARY)
        image = None
        while (image := self.server.wait_for_image(image)) is not None:
            self._send_image(image)
        # End on a black image, since a frozen last frame is indistinguishable from a static scene.
        self._send_image(np.zeros((8, 8, 3), np.uint8))

    def _send_image(self, image: np.ndarray) -> None:
        bgr_image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        _, jpeg = cv2.imencode(".jpg", bgr_image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        self.wfile.write(b"Content-Type: image/jpeg\r\n\r\n" + jpeg.tobytes() + b"\r\n" + _BOUNDARY)
