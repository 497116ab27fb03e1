"""Downloads of `hf://datasets/` addresses."""

import pytest
from huggingface_hub import constants

from support.builders import write_dataset
from support.fake_hub import Repo
from surgzoo import check_data
from surgzoo.errors import ConfigError
from surgzoo.hub.datasets import download_dataset


def test_check_data_downloads_a_dataset_and_reuses_it_offline(hub, monkeypatch):
    write_dataset(hub.dataset_directory / "lab" / "frames" / "subset")
    report = check_data("hf://datasets/lab/frames@main/subset")
    assert (report["frames"], report["problems"]) == (4, [])

    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    report = check_data("hf://datasets/lab/frames/subset")
    assert (report["frames"], report["problems"]) == (4, [])
    assert not hub.requests


@pytest.mark.parametrize(
    ("repo_id", "message"), [("lab/none", "does not exist, or it is private"), ("lab", "not of the form")]
)
def test_check_data_reports_a_failed_download(hub, repo_id, message):
    assert message in check_data(f"hf://datasets/{repo_id}")["problems"][0]


def test_downloaded_manifest_cannot_reference_local_paths(hub, tmp_path):
    root = write_dataset(hub.dataset_directory / "lab" / "untrusted")
    local_root = write_dataset(tmp_path)
    (root / "dataset.yaml").write_text(f"images: {local_root / 'images'}")
    report = check_data("hf://datasets/lab/untrusted")
    assert report["frames"] == 0
    assert "leads out" in report["problems"][0]


@pytest.mark.parametrize(
    ("suffix", "revision", "directory"),
    [
        ("@refs/pr/1/images", "refs/pr/1", "images"),
        ("@refs%2Fpr%2F1/images/", "refs/pr/1", "images"),
        ("@team%2Fnew/set[1]", "team/new", "set[1]"),
        ("@v1/scans@2x", "v1", "scans@2x"),
    ],
)
def test_dataset_address_selects_revision_and_directory(hub, suffix, revision, directory):
    repo = hub.repos["lab/frames"] = Repo()
    repo.refs[revision] = repo.commit({f"{directory}/a.png": b"expected", "other/b.png": b"other"})
    repo.commit({f"{directory}/a.png": b"main"})
    path = download_dataset(f"hf://datasets/lab/frames{suffix}")
    assert (path / "a.png").read_bytes() == b"expected"
    assert not (path.parent / "other").exists()


@pytest.mark.parametrize(
    "suffix", ["a/b/../c", "a/b/c\\..\\..", "a/b@..", "a/b@%2E%2E%2Fc", "a/b@%2Fc", "a/b//c", "a/b@", "a", "../b"]
)
def test_invalid_dataset_address_makes_no_request(hub, suffix):
    for address in (f"hf://datasets/{suffix}", "hf://lab/net", "hf://spaces/lab/net"):
        with pytest.raises(ConfigError, match="not of the form"):
            download_dataset(address)
    assert hub.requests == []
