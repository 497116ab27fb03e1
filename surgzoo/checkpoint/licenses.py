"""Derives the license of model weights from the licenses of their sources."""

import re
from collections.abc import Iterable

# License identifiers of the Hub.
UNKNOWN_LICENSE = "unknown"
OTHER_LICENSE = "other"

CUSTOM_LICENSE_NAME = "custom"
MAX_LICENSE_NAME_LENGTH = 100

_NON_COMMERCIAL = "nc"
_SHARE_ALIKE = "sa"
_NON_COMMERCIAL_PATTERN = re.compile(r"\b(nc|non-?commercial)\b")

# The restrictions of each license beyond attribution. Among licenses with equal restrictions, the last is strictest.
_RESTRICTIONS: dict[str, set[str]] = {
    "cc0-1.0": set(),
    "mit": set(),
    "bsd-2-clause": set(),
    "bsd-3-clause": set(),
    "apache-2.0": set(),
    "cc-by-3.0": set(),
    "cc-by-4.0": set(),
    "cc-by-sa-4.0": {_SHARE_ALIKE},
    "cc-by-nc-4.0": {_NON_COMMERCIAL},
    "cc-by-nc-sa-4.0": {_NON_COMMERCIAL, _SHARE_ALIKE},
}


def combine_licenses(licenses: Iterable[str | None]) -> str:
    """Return the strictest license: "unknown" if one is missing, and "other" if one is custom or two conflict."""
    license_ids = _normalize_licenses(licenses)
    if not license_ids or UNKNOWN_LICENSE in license_ids:
        return UNKNOWN_LICENSE
    if not license_ids <= _RESTRICTIONS.keys():
        return OTHER_LICENSE
    restriction_sets = [_RESTRICTIONS[license_id] for license_id in license_ids]
    all_restrictions = set.union(*restriction_sets)
    # Share-alike forbids additional restrictions, so such a license must cover all the others.
    if any(_SHARE_ALIKE in restrictions and restrictions != all_restrictions for restrictions in restriction_sets):
        return OTHER_LICENSE
    return max(license_ids, key=list(_RESTRICTIONS).index)


def format_license_name(licenses: Iterable[str | None]) -> str:
    """Return the `license_name` for `license: other`: every license, in the characters that the Hub accepts."""
    slugs = {
        re.sub(r"[^a-z0-9.]+", "-", license_id).strip("-.") or CUSTOM_LICENSE_NAME
        for license_id in _normalize_licenses(licenses)
    }
    license_name = "-and-".join(sorted(slugs))
    return license_name if len(license_name) <= MAX_LICENSE_NAME_LENGTH else CUSTOM_LICENSE_NAME


def list_non_commercial_licenses(licenses: Iterable[str | None]) -> list[str]:
    """Return the licenses whose name excludes commercial use, such as cc-by-nc-4.0."""
    return sorted(filter(_NON_COMMERCIAL_PATTERN.search, _normalize_licenses(licenses)))


def _normalize_licenses(licenses: Iterable[str | None]) -> set[str]:
    return {re.sub(r"[\s_]+", "-", (name or "").strip().lower()) or UNKNOWN_LICENSE for name in licenses}
