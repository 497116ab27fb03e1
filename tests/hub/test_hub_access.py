"""The check of a token's write access."""

import pytest

from surgzoo.errors import HubError
from surgzoo.hub.access import check_write_access


def create_fine_grained_token(entity_name, *permissions):
    scope = {"entity": {"type": "org", "name": entity_name}, "permissions": permissions}
    return {"role": "fineGrained", "fineGrained": {"scoped": [scope]}}


@pytest.mark.parametrize(
    ("namespace", "token"),
    [
        ("owner", {"role": "write"}),
        ("Lab", {"role": "write"}),
        ("lab", None),
        ("lab", create_fine_grained_token("lab", "repo.content.read", "repo.write")),
        ("lab", create_fine_grained_token("lab/net", "repo.write")),
    ],
)
def test_check_write_access_accepts_a_write_token_with_one_request(hub, namespace, token):
    hub.account["auth"]["accessToken"] = token
    check_write_access(namespace, [f"{namespace}/net"])
    assert hub.requests == ["GET /api/whoami-v2"]


@pytest.mark.parametrize(
    "token",
    [
        {"role": "read"},
        create_fine_grained_token("lab", "repo.content.read", "discussion.write"),
        create_fine_grained_token("owner", "repo.write"),
    ],
)
def test_check_write_access_rejects_a_token_without_the_scope(hub, token):
    hub.account["auth"]["accessToken"] = token
    with pytest.raises(HubError, match="no write access to lab/net"):
        check_write_access("lab", ["lab/net"])


def test_check_write_access_rejects_an_account_without_access(hub, monkeypatch):
    with pytest.raises(HubError, match=r"other is neither.*one of: lab, owner"):
        check_write_access("other", ["other/net"])
    hub.account["orgs"][0]["roleInOrg"] = "read"
    with pytest.raises(HubError, match="has the role 'read' in lab"):
        check_write_access("lab", ["lab/net"])
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    with pytest.raises(HubError, match="Authentication failed"):
        check_write_access("lab", ["lab/net"])
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(HubError, match="hf auth login"):
        check_write_access("lab", ["lab/net"])
