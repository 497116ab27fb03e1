"""The extraction of one archive: names, links, invalid content and limits."""

import gzip
import shutil
import tarfile
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.archives import Symlink, read_members, write_archive
from surgzoo.data.containers import ExtractionBudget, archive_formats, budget
from surgzoo.data.containers.archive_extraction import extract_archive
from surgzoo.errors import DatasetError

MEMBERS = {"a/1.txt": b"first" * 200, "a/2.txt": bytes(range(256)) * 4}

both_formats = pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])


def extract_members(archive):
    directory = archive.parent / "extracted"
    shutil.rmtree(directory, ignore_errors=True)
    broken_links = extract_archive(archive, directory, ExtractionBudget([archive], archive.parent))
    return read_members(directory), broken_links


@both_formats
def test_links_become_their_content(tmp_path, name):
    links = {"chain": Symlink("b/3.txt"), "b": Symlink("a"), "a/3.txt": Symlink("../a/1.txt"), "a/loop": Symlink("..")}
    files, broken_links = extract_members(write_archive(tmp_path / name, links | MEMBERS))
    expected = {f"{parent}/{index}.txt": MEMBERS[f"a/{index % 2 or 2}.txt"] for parent in "ab" for index in (1, 2, 3)}
    assert (files, broken_links) == (expected | {"chain": MEMBERS["a/1.txt"]}, [])


@both_formats
def test_links_that_leave_the_archive_are_not_followed(tmp_path, name):
    (tmp_path / "private.txt").write_text("private")
    targets = {"absolute": str(tmp_path / "private.txt"), "relative": "../private.txt", "self": "self", "none": "x"}
    archive = write_archive(tmp_path / name, {link: Symlink(target) for link, target in targets.items()})
    files, broken_links = extract_members(archive)
    assert files == {link: target.encode() for link, target in targets.items()}
    assert len(broken_links) == 4


def test_tar_hard_links_and_repeated_files(tmp_path):
    (tmp_path / "a").write_bytes(b"content")
    (tmp_path / "b").hardlink_to(tmp_path / "a")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in "aba":
            archive.add(tmp_path / name, f"./data/{name}")
    assert extract_members(tmp_path / "a.tar") == ({"data/a": b"content", "data/b": b"content"}, [])


@both_formats
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"../a": b""}, "could lead outside"),
        ({"a\\..\\..\\b": b""}, "could lead outside"),
        ({"link": Symlink(".."), "link/a": b""}, "conflicts with an earlier"),
        ({"a": b"1", "./a": b"2"}, "conflicts with an earlier"),
        ({"a" * 300: b""}, "too long"),
        ({"a/" * 33 + "b": b""}, "32 levels"),
    ],
)
def test_invalid_member_is_refused(tmp_path, name, members, message):
    with pytest.raises(DatasetError, match=message):
        extract_members(write_archive(tmp_path / name, members))
    assert {path.name for path in tmp_path.iterdir()} == {name, "extracted"}


def test_device_is_refused(tmp_path):
    entry = tarfile.TarInfo("pipe")
    entry.type = tarfile.FIFOTYPE
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(entry)
    with pytest.raises(DatasetError, match="'pipe', which is a device or a pipe"):
        extract_members(tmp_path / "a.tar")


paths = st.lists(st.sampled_from(["a", "b", "..", ".", "", "private"]), min_size=1, max_size=3).map("/".join)


@given(
    st.dictionaries(paths.filter(bool), st.just(b"x") | paths.map(Symlink), max_size=5), st.sampled_from(["zip", "tar"])
)
def test_extraction_never_reads_or_writes_outside(members, suffix):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "private").write_bytes(b"secret")
        try:
            files, _ = extract_members(write_archive(root / f"archive.{suffix}", members))
        except DatasetError:
            files = {}
        assert b"secret" not in files.values()
        assert {path.name for path in root.iterdir()} == {"private", f"archive.{suffix}", "extracted"}
        assert not any(path.is_symlink() for path in root.rglob("*"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_zip_name_without_the_utf8_flag(tmp_path, encoding):
    name = "vidéo".encode(encoding)
    archive = write_archive(tmp_path / "a.zip", {"x" * len(name): b""})
    archive.write_bytes(archive.read_bytes().replace(b"x" * len(name), name))
    assert list(extract_members(archive)[0]) == ["vidéo"]


def test_tar_name_in_latin_1(tmp_path):
    archive = write_archive(tmp_path / "a.tar", {"vidéo": b""}, format=tarfile.GNU_FORMAT, encoding="latin-1")
    assert list(extract_members(archive)[0]) == ["vidéo"]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_truncated_archive_is_refused(tmp_path, name):
    archive = write_archive(tmp_path / name, MEMBERS)
    content = archive.read_bytes()
    # 1536 is the boundary between the members, where `tarfile` stops without an error.
    for length in (600, 1536, 1600, 3072) if name == "a.tar" else (20, len(content) // 2, len(content) - 2):
        archive.write_bytes(content[:length])
        with pytest.raises(DatasetError, match="is truncated, corrupt"):
            extract_members(archive)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.tar.xz"])
def test_damaged_byte_is_refused_or_harmless(tmp_path, name):
    archive = write_archive(tmp_path / name, MEMBERS)
    content = archive.read_bytes()
    for index in range(0, len(content), 7):
        archive.write_bytes(content[:index] + bytes([content[index] ^ 0x85]) + content[index + 1 :])
        try:
            files, _ = extract_members(archive)
        except DatasetError:
            continue
        assert files == MEMBERS, index


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"7z\xbc\xaf\x27\x1c", "is a 7z archive"),
        (b"Rar!\x1a\x07\x01\x00", "is a RAR archive"),
        (b"<!DOCTYPE html>", "starts with b'<!DOCTYPE html>'"),
        (gzip.compress(b"text"), "not a complete zip or tar archive"),
    ],
    ids=["7z", "rar", "html", "gzip"],
)
def test_other_format_is_named(tmp_path, content, message):
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(DatasetError, match=message):
        extract_members(tmp_path / "a.zip")


@pytest.mark.parametrize(("offset", "value", "message"), [(8, 1, "is encrypted"), (10, 9, "unsupported zip feature")])
def test_encryption_and_deflate64_are_named(tmp_path, offset, value, message):
    content = bytearray(write_archive(tmp_path / "a.zip", MEMBERS).read_bytes())
    content[content.index(b"PK\x01\x02") + offset] = value
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(DatasetError, match=message):
        extract_members(tmp_path / "a.zip")


@both_formats
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_FILES", 1, "limit of 1 files"),
        ("MAX_EXTRACTED_BYTES", 1 << 20, "GB"),
        ("RATIO_EXEMPT_BYTES", 1 << 20, "100 times its compressed size"),
    ],
)
def test_limit_is_checked_before_writing(tmp_path, monkeypatch, name, limit, value, message):
    archive = write_archive(tmp_path / name, {"small": b"", "large": bytes(2 << 20)})
    monkeypatch.setattr(budget, limit, value)
    with pytest.raises(DatasetError, match=message):
        extract_members(archive)
    assert not (tmp_path / "extracted" / "large").exists()


def test_free_disk_space_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100 << 20))
    with pytest.raises(DatasetError, match=r"has 100 MB free.*SURGZOO_CACHE"):
        extract_members(write_archive(tmp_path / "a.zip", MEMBERS))


def test_directory_links_count_toward_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "MAX_FILES", 200)
    links = {f"{level + 1}/{name}": Symlink(f"../{level}") for level in range(20) for name in "ab"}
    with pytest.raises(DatasetError, match="limit of 200 files"):
        extract_members(write_archive(tmp_path / "a.zip", {"0/file": b""} | links))


def test_tar_header_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(archive_formats, "MAX_TAR_HEADER_BYTES", 1 << 20)
    archive = write_archive(tmp_path / "a.tar.gz", MEMBERS, pax_headers={"comment": "x" * (2 << 20)})
    with pytest.raises(DatasetError, match="header is over the limit of 1 MB"):
        extract_members(archive)
