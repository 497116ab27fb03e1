"""Translation of Hub failures into `HubError`."""

import re

import pytest

import surgzoo
from support.fake_hub import Repo, RequestHandler, make_error_response, make_json_response
from surgzoo.errors import HubError
from surgzoo.hub.datasets import download_dataset
from surgzoo.hub.errors import translate_hub_errors

QUOTA_MESSAGE = "Storage is full"


@pytest.mark.slow
def test_each_failure_has_a_specific_message(hub, run, cli, monkeypatch, tmp_path):
    def get_pull_error(repo="lab/net"):
        return cli("pull", repo, "--out", tmp_path / "copy", fails=True)

    def get_push_error():
        return cli("push", run.path, "lab/net", fails=True)

    surgzoo.push(run, "lab/net")
    assert "does not exist, or it is private and your token has no access" in get_pull_error("lab/none")
    assert "no such revision" in get_pull_error("lab/net@v9")
    assert "Invalid Hub address" in get_pull_error("lab/net@../..")
    hub.repos["lab/empty"] = Repo()
    assert "not a surgzoo model" in get_pull_error("lab/empty")
    hub.repos["lab/net"].gated = True
    assert "is gated" in get_pull_error()

    hub.error_status = 403
    assert "no permission" in get_push_error()
    assert "no permission" in cli("search", fails=True)
    hub.error_status = None

    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    assert "Authentication failed" in get_pull_error()
    monkeypatch.delenv("HF_TOKEN")
    assert "you are not logged in" in get_pull_error()
    assert "requires a Hugging Face token" in get_push_error()

    monkeypatch.setenv("HF_TOKEN", "hf_any")
    hub.close()
    assert "cannot be reached" in get_pull_error()
    assert "cannot be reached" in get_push_error()
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"RateLimit": '"api";r=0;t=217'}, "Retry in 217 seconds"),
        ({"RateLimit": '"api";r=9;t=217', "Retry-After": "3600"}, "Retry in 3600 seconds"),
        ({"Retry-After": "Fri, 08 Jan 2027 07:28:00 GMT"}, "Retry after Fri, 08 Jan 2027 07:28:00 GMT"),
        ({}, "Retry later"),
    ],
)
def test_rate_limit_error_includes_the_retry_time(hub, monkeypatch, headers, expected):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client waits and retries a search
    hub.responses["/"] = make_error_response(429, "too many calls", headers)
    for request in (surgzoo.search, lambda: surgzoo.load("hf-hub:a/b"), lambda: download_dataset("hf://datasets/a/b")):
        with pytest.raises(HubError, match=f"rate limit.*too many calls.*{expected}"):
            request()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("request_pattern", "response"),
    [
        ("repos/create", make_error_response(403, QUOTA_MESSAGE)),
        ("objects/batch", make_error_response(403, QUOTA_MESSAGE, {"X-Error-Code": "StorageLimitReached"})),
        (
            "objects/batch",
            make_json_response(
                {"objects": [{"oid": "a", "size": 1, "error": {"code": 507, "message": QUOTA_MESSAGE}}]}
            ),
        ),
        ("PUT /blobs", make_error_response(403, QUOTA_MESSAGE)),
        ("/commit/", make_error_response(413, f"\x1b[2J\n{QUOTA_MESSAGE}" + "!" * 100_000)),
    ],
    ids=["create", "batch", "batch object", "upload", "commit"],
)
def test_quota_error_includes_the_server_message(hub, run, request_pattern, response):
    hub.responses[request_pattern] = response
    with pytest.raises(HubError, match=QUOTA_MESSAGE) as raised:
        surgzoo.push(run, "lab/net")
    message = str(raised.value)
    assert not re.search("permission|cannot be reached|\x1b", message)
    assert len(message) < 2500
    assert not hub.repos


@pytest.mark.slow
def test_failed_upload_deletes_only_a_new_and_unchanged_repository(hub, run, monkeypatch):
    def get_push_error(repo_id):
        with pytest.raises(HubError, match=QUOTA_MESSAGE) as raised:
            surgzoo.push(run, repo_id)
        return str(raised.value)

    hub.responses["/commit/"] = make_error_response(403, QUOTA_MESSAGE)
    assert "lab/new was deleted again" in get_push_error("lab/new")
    hub.repos["lab/old"] = Repo(private=True)
    assert "new repository" not in get_push_error("lab/old")

    with monkeypatch.context() as patch:
        patch.setitem(hub.responses, "DELETE", make_error_response(403, "Not allowed"))
        assert "lab/protected remains" in get_push_error("lab/protected")
    with monkeypatch.context() as patch:
        patch.setitem(hub.responses, "/commit/", make_error_response(500, QUOTA_MESSAGE))
        assert "lab/uncertain remains" in get_push_error("lab/uncertain")

    def commit_concurrently(handler, oid):
        hub.repos["lab/edited"].commit({"notes.txt": b""})
        return make_error_response(403, QUOTA_MESSAGE)

    monkeypatch.setattr(RequestHandler, "store_blob", commit_concurrently)
    assert "lab/edited remains" in get_push_error("lab/edited")
    assert list(hub.repos) == ["lab/old", "lab/protected", "lab/uncertain", "lab/edited"]


@pytest.mark.parametrize("error_type", [KeyError, TypeError, ValueError, RuntimeError, OSError])
def test_errors_raised_outside_the_client_are_not_translated(error_type):
    error = error_type("a bug")
    with pytest.raises(error_type) as raised, translate_hub_errors("lab/net"):
        raise error
    assert raised.value is error
