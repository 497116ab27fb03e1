"""The cache of decoded frame properties."""

import os

import pytest

from support.builders import read_all_files, write_dataset
from surgzoo import check_data
from surgzoo.data import cache, inspection


@pytest.fixture
def inspected_keys(monkeypatch):
    """The key of each frame that is decoded, in order."""
    keys = []
    inspect_frame = inspection.inspect_frame

    def record_and_inspect(frame):
        keys.append(frame.key)
        return inspect_frame(frame)

    monkeypatch.setattr(inspection, "inspect_frame", record_and_inspect)
    return keys


def test_repeated_check_decodes_only_modified_files(tmp_path, monkeypatch, inspected_keys):
    write_dataset(tmp_path)
    monkeypatch.setattr(cache, "MIN_FILE_AGE_NS", 10**15)  # recent files are not cached
    check_data(tmp_path)
    monkeypatch.setattr(cache, "MIN_FILE_AGE_NS", 0)
    assert check_data(tmp_path) == check_data(tmp_path)
    assert len(inspected_keys) == 8

    mask_path = tmp_path / "masks" / "v1_000.png"
    stat = mask_path.stat()
    mask_path.write_bytes(bytes(stat.st_size))
    os.utime(mask_path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert "v1_000.png is corrupt" in check_data(tmp_path)["problems"][0]
    assert inspected_keys[8:] == ["images/v1_000.png"]


def test_new_schema_version_invalidates_the_cache(frames, monkeypatch, inspected_keys):
    monkeypatch.setattr(cache, "MIN_FILE_AGE_NS", 0)
    check_data(frames)
    inspected_keys.clear()
    monkeypatch.setattr(cache, "SCHEMA_VERSION", cache.SCHEMA_VERSION + 1)
    check_data(frames)
    assert len(inspected_keys) == 20


@pytest.mark.parametrize("content", ["{", "[]"])
def test_map_cached_ignores_a_corrupt_cache_file(tmp_path, content):
    cache_path = tmp_path / "cache.json"
    cache_path.write_text(content)
    assert cache.map_cached(str.upper, ["a"], lambda item: [item], cache_path, "") == ["A"]


def test_check_succeeds_with_an_unwritable_cache(cli, frames, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SURGZOO_CACHE", str(tmp_path / "file"))
    assert "No problems" in cli("data", "check", frames)


def test_cached_frames_are_private_in_a_shared_directory(cli, frames, tmp_path, monkeypatch):
    shared_directory = tmp_path / "datasets"
    shared_directory.mkdir()
    shared_directory.chmod(0o755)
    monkeypatch.setenv("SURGZOO_CACHE", str(tmp_path))
    cli("data", "check", frames)
    (sheet_path,) = tmp_path.rglob("*.jpg")
    private_directory = sheet_path.parent
    assert {path.parent for path in read_all_files(tmp_path)} == {private_directory}
    assert private_directory.stat().st_mode & 0o777 == 0o700
    assert shared_directory.stat().st_mode & 0o777 == 0o755

    cli("data", "clear-cache")
    private_directory.chmod(0o755)  # as on a file system without permissions
    assert "No contact sheet" in cli("data", "check", frames)
    assert not read_all_files(tmp_path)
