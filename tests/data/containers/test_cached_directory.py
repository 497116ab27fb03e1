"""The cached copies of container files."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from surgzoo import SurgzooError, clear_cache
from surgzoo.data.cache import get_cache_directory
from surgzoo.data.containers import extract_once


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("SURGZOO_CACHE", str(tmp_path / "cache"))
    (tmp_path / "source").write_text("first")
    return tmp_path / "source"


def copy_source(source, on_extract):
    def extract(directory, budget):
        (directory / "copy").write_text(source.read_text())
        on_extract()
        return {"name": "copy"}

    directory, result = extract_once(source, "topic", [source], extract)
    return directory / result["name"]


def list_copies():
    return [path.read_text() for path in get_cache_directory().rglob("copy")]


def test_copy_is_replaced_only_if_the_content_changes(source):
    copy_path = copy_source(source, lambda: None)
    source.touch()
    assert copy_source(source, pytest.fail) == copy_path
    stat = source.stat()
    source.write_text("other")
    os.utime(source, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    copy_source(source, lambda: None)
    assert list_copies() == ["other"]


def test_damaged_copy_is_extracted_again(source):
    copy_source(source, lambda: None).write_text("")
    assert copy_source(source, lambda: None).read_text() == "first"


def test_concurrent_callers_extract_once(source):
    calls = []
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(copy_source, source, lambda: calls.append(time.sleep(0.1))) for _ in range(4)]
    assert [future.result().read_text() for future in futures] == ["first"] * 4
    assert len(calls) == 1


def test_killed_extraction_is_not_used_or_kept(source, python):
    python(f"""
        import os, pathlib
        from surgzoo.data.containers import extract_once

        def extract(directory, budget):
            (directory / "copy").write_text("partial")
            os._exit(0)

        source = pathlib.Path({str(source)!r})
        extract_once(source, "topic", [source], extract)
    """)
    assert list_copies() == ["partial"]
    copy_source(source, lambda: None)
    assert list_copies() == ["first"]


def test_clear_cache_removes_copies(source):
    copy_source(source, lambda: None)
    assert clear_cache() >= len("first")
    assert list(get_cache_directory().iterdir()) == []


def test_clear_cache_during_an_extraction_leaves_no_partial_copy(source):
    def extract(directory, budget):
        clear_cache()
        directory.mkdir(parents=True)
        (directory / "copy").write_text("partial")

    with pytest.raises(SurgzooError, match="Try again"):
        extract_once(source, "topic", [source], extract)
    assert list_copies() == []
