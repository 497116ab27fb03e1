"""The license that weights inherit from their sources."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgzoo.checkpoint.licenses import combine_licenses, format_license_name, list_non_commercial_licenses


@pytest.mark.parametrize(
    ("licenses", "expected"),
    [
        (["apache-2.0", "CC BY-NC-SA 4.0"], "cc-by-nc-sa-4.0"),
        (["cc-by-nc-4.0", "cc-by-4.0"], "cc-by-nc-4.0"),
        (["MIT", "apache-2.0"], "apache-2.0"),
        (["cc-by-nc-4.0", "cc-by-sa-4.0"], "other"),
        (["cc-by-nc-sa-4.0", "cc-by-sa-4.0"], "other"),
        (["apache-2.0", "research and education only"], "other"),
        (["apache-2.0", None], "unknown"),
        ([], "unknown"),
    ],
)
def test_combine_licenses_returns_the_strictest_in_any_order(licenses, expected):
    assert combine_licenses(licenses) == expected
    assert combine_licenses(reversed(licenses)) == expected


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_license_name_matches_the_hub_pattern(licenses):
    assert re.fullmatch("[a-z0-9.-]{1,100}", format_license_name(licenses))


def test_list_non_commercial_licenses_matches_whole_words():
    licenses = ["CC BY-NC-SA 4.0", "cc-by-nc-nd-4.0", "Noncommercial research", "ncsa", "Acme Inc", "mit", None]
    assert list_non_commercial_licenses(licenses) == ["cc-by-nc-nd-4.0", "cc-by-nc-sa-4.0", "noncommercial-research"]
