"""`surgzoo.search`."""

import re

import pytest

import surgzoo
from support.fake_hub import Repo
from surgzoo.errors import ConfigError


def test_search_filters_by_tag_and_query(hub, run, cli):
    for repo_id in ("lab/liver", "lab/lens"):
        surgzoo.push(run, repo_id, public=True)
    hub.repos["other/liver"] = Repo()
    expected = {"model": "hf-hub:lab/liver", "license": "unknown", "downloads": 3, "private": False}
    assert surgzoo.search("liver") == [expected]
    assert len(surgzoo.search()) == 2
    assert re.fullmatch(r"hf-hub:lab/liver +3 downloads +licen[cs]e unknown\n", cli("search", "liver"))
    assert "No surgzoo model" in cli("search", "heart")


def test_search_suggests_the_nearest_keyword(hub):
    with pytest.raises(ConfigError, match="Did you mean 'limit'"):
        surgzoo.search(limt=3)
