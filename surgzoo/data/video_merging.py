"""Corrects the path-based video grouping from pixels: videos that contain duplicate frames are merged."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from surgzoo.data.cache import find_cache_path, map_cached
from surgzoo.data.dataset import Duplicate, Frame, Inspection, Listing
from surgzoo.data.disjoint_set import DisjointSet
from surgzoo.data.duplicates import find_near_duplicates


def find_duplicates(listing: Listing, frames: Sequence[Frame], inspections: dict[str, Inspection]) -> list[Duplicate]:
    """Return the pairs of duplicate frames that connect different videos or different predefined splits."""
    frames = [frame for frame in frames if frame.digest]  # any video may contain blank frames
    group_ids: dict[tuple[str, str | None], int] = {}
    groups = [group_ids.setdefault((frame.video or frame.key, frame.split), len(group_ids)) for frame in frames]
    if len(group_ids) < 2:
        return []

    connected_groups = DisjointSet[int]()
    duplicates = []
    first_index_by_digest: dict[str, int] = {}
    for index, frame in enumerate(frames):
        first_index = first_index_by_digest.setdefault(inspections[frame.key].pixel_digest, index)
        if first_index != index and connected_groups.merge_sets(groups[first_index], groups[index]):
            duplicates.append(Duplicate(frames[first_index], frame, is_identical=True))
    if listing.near_duplicates:
        # A thumbnail's length is a multiple of 3, so its base64 encoding has no padding and can be concatenated.
        thumbnails = base64.b64decode("".join(inspections[frame.key].thumbnail for frame in frames))
        for first_index, second_index in _find_near_duplicates_cached(listing, thumbnails, np.array(groups)):
            if connected_groups.merge_sets(groups[first_index], groups[second_index]):
                duplicates.append(Duplicate(frames[first_index], frames[second_index], is_identical=False))
    return duplicates


def merge_videos(frames: Sequence[Frame], duplicates: Sequence[Duplicate]) -> list[Frame]:
    """Assign one id to the videos, and one to the patients, that `duplicates` connect."""
    if not duplicates:
        return list(frames)
    videos = DisjointSet[str]()
    patients = DisjointSet[str]()
    for first, second, _ in duplicates:
        if first.video and second.video:
            videos.merge_sets(first.video, second.video)
        if first.patient and second.patient:
            patients.merge_sets(first.patient, second.patient)
    merged_frames = []
    for frame in frames:
        video = frame.video and videos.find_root(frame.video)
        if frame.video and video != frame.video:
            frame = replace(frame, video=video, video_aliases=(*frame.video_aliases, frame.video))
        patient = frame.patient and patients.find_root(frame.patient)
        if patient != frame.patient:
            frame = replace(frame, patient=patient)
        merged_frames.append(frame)
    return merged_frames


def _find_near_duplicates_cached(listing: Listing, thumbnails: bytes, groups: np.ndarray) -> list[tuple[int, int]]:
    """Call `find_near_duplicates` through a cache with one entry, whose key is the hash of the arguments."""
    digest = hashlib.sha256(thumbnails)
    digest.update(groups.data)
    cache_path = listing.root and find_cache_path(listing.root, f"duplicates {listing.task}", ".json")
    (pairs,) = map_cached(
        lambda _: find_near_duplicates(thumbnails, groups), [digest.hexdigest()], lambda key: [key], cache_path, ""
    )
    return pairs
