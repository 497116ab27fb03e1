"""Downloads of `hf-hub:` models: caching, offline use and integrity checks."""

import re

import pytest
from huggingface_hub import constants, scan_cache_dir

import surgzoo
from support.builders import create_trained_model, have_same_weights
from support.fake_hub import make_error_response
from surgzoo.errors import HubError

ADDRESS = "hf-hub:lab/net"


@pytest.fixture
def repo(hub, run):
    surgzoo.push(run, "lab/net")
    hub.requests.clear()
    return hub.repos["lab/net"]


def test_load_uses_the_cache_when_the_hub_is_unavailable(repo, hub, run, monkeypatch, caplog):
    surgzoo.load(ADDRESS)
    hub.error_status = 503
    assert have_same_weights(run, ADDRESS)
    assert "cached copy" in caplog.text

    hub.requests.clear()
    assert have_same_weights(run, f"{ADDRESS}@{repo.head}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert have_same_weights(run, ADDRESS)
    assert hub.requests == []
    with pytest.raises(HubError, match=r"HF_HUB_OFFLINE.*no copy in the cache"):
        surgzoo.load("hf-hub:lab/other")


@pytest.mark.slow
def test_load_uses_the_cache_when_rate_limited(repo, hub, run, caplog):
    surgzoo.load(ADDRESS)
    hub.responses["/"] = make_error_response(429, "too many calls")
    assert have_same_weights(run, ADDRESS)
    assert re.search("rate limit.*cached copy", caplog.text)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [b"", b"?" * 9], ids=["truncated", "modified"])
def test_corrupt_download_is_discarded_and_keeps_the_previous_commit(repo, hub, run, suffix):
    def corrupt_weights(filename, content):
        return content[:-9] + suffix if filename == "model.safetensors" else content

    surgzoo.load(ADDRESS)
    create_trained_model(num_classes=5).push_to_hub("lab/net")
    hub.transform_download = corrupt_weights
    with pytest.raises(HubError, match=r"download of model\.safetensors .*(should be of size|checksum does not match)"):
        surgzoo.load(ADDRESS)

    hub.error_status = 503
    assert have_same_weights(run, ADDRESS)

    hub.error_status = None
    hub.transform_download = lambda filename, content: content
    assert surgzoo.load(ADDRESS).config.num_classes == 5


@pytest.mark.slow
def test_truncated_config_is_not_cached(repo, hub, run):
    hub.transform_download = lambda filename, content: content[:-9] if filename == "config.json" else content
    with pytest.raises(HubError, match=r"config\.json .* expected \d+ bytes"):
        surgzoo.load(ADDRESS)
    hub.transform_download = lambda filename, content: content
    assert have_same_weights(run, ADDRESS)


@pytest.mark.slow
def test_oversized_file_is_not_downloaded(repo, hub):
    repo.commit({"README.md": bytes(2 << 20)})
    with pytest.raises(HubError, match=r"README\.md in hf-hub:lab/net is over the limit of 1 MB"):
        surgzoo.load(ADDRESS)
    assert not [request for request in hub.requests if "resolve" in request]


@pytest.mark.slow
def test_load_requests_the_config_once_per_commit(repo, hub):
    for _ in range(2):
        surgzoo.load(ADDRESS)
        config_requests = [request for request in hub.requests if request.endswith("config.json")]
        assert config_requests == [f"GET /lab/net/resolve/{repo.head}/config.json"]
    cache_info = scan_cache_dir(constants.HF_HUB_CACHE)
    (cached_repo,) = cache_info.repos
    cached_names = {file.file_name for file in cached_repo.refs["main"].files}
    assert cache_info.warnings == []
    assert cached_names == {"README.md", "config.json", "model.safetensors"}
