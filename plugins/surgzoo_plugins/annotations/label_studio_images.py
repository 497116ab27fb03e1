"""Matches the URLs in Label Studio's tasks to the dataset's own files. No URL is ever requested."""

import base64
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from surgzoo.utils import normalize_unicode
from surgzoo_plugins.annotations.image_locator import ImageLocator
from surgzoo_plugins.annotations.upload_names import DOWNLOAD_PREFIX, UPLOAD_PREFIX

_LOCAL_FILE = re.compile(r"local-files/?\?d=(.*)")
_STORAGE_PROXY = re.compile(r"[?&]fileuri=([^&]*)")
_UPLOAD_DIRECTORY = re.compile(r"(?:^|/)upload(?:/\d+)?$")
_UNSAFE_CHARACTER = re.compile(r"[^-\w.]")


def parse_url_path(url: str) -> str:
    """Return the file path in the URL of an upload, a local file or a cloud storage."""
    if match := _STORAGE_PROXY.search(url):
        uri = unquote(match[1])
        with suppress(ValueError):  # older versions do not encode it in base64
            return base64.b64decode(uri, altchars=b"-_", validate=True).decode()
        return uri
    match = _LOCAL_FILE.search(url)
    return match[1] if match else url.partition("?")[0]


class TaskImageLocator:
    """Finds a task's image, either under the name that Label Studio gave it or under its original name."""

    def __init__(self, locator: ImageLocator) -> None:
        self._locator = locator
        self._names_by_alias = defaultdict[str, set[str]](set)
        for _, image in locator.image_tree.iterate_images():
            self._names_by_alias[_get_alias(image.name)].add(normalize_unicode(image.name))

    def find_image(self, path: str, annotation_file: Path) -> Path:
        """Return the image at `path`, which may be percent-encoded. Raise `DatasetError` as `ImageLocator` does."""
        directory, _, name = normalize_unicode(unquote(path)).replace("\\", "/").rpartition("/")
        names = [name, path.rpartition("/")[2]]
        if _UPLOAD_DIRECTORY.search(directory):
            names.append(UPLOAD_PREFIX.sub("", name))
        for name in names:
            filenames = self._names_by_alias.get(_get_alias(name), set())
            if name in filenames:
                break
            if len(filenames) == 1:
                (name,) = filenames
                break
        return self._locator.find_image(f"{directory}/{name}", annotation_file)


def _get_alias(name: str) -> str:
    """Return `name` as the server stores an upload: with underscores for spaces, and without other punctuation."""
    name = DOWNLOAD_PREFIX.sub("", normalize_unicode(name)).casefold()
    return _UNSAFE_CHARACTER.sub("", name.replace(" ", "_"))
