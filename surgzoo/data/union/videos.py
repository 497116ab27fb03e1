"""Decides which videos and patients of several datasets are the same."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from surgzoo.data.dataset import DatasetPart, Frame
from surgzoo.data.disjoint_set import DisjointSet
from surgzoo.data.frame_names import parse_extracted_name
from surgzoo.data.name_tokens import normalize_id

_SHARED_NAMESPACE = ""


def link_videos(frames: Sequence[Frame], parts: Sequence[DatasetPart]) -> list[Frame]:
    """Give one id to a video or patient that several datasets share, and different ids to unrelated ones.

    Equal ids are the same video, since a grouping that is too coarse causes no data leakage. The exception is a
    dataset that numbers its own videos. A frame from `extract_frames` names its video file, so it is never one.
    """
    part_namespaces = _list_namespaces(parts)
    namespaces = [
        _SHARED_NAMESPACE if parse_extracted_name(frame.image.name)[0] else part_namespaces[frame.part_index]
        for frame in frames
    ]
    videos = _link_ids(frames, namespaces, lambda frame: (frame.video, *frame.video_aliases) if frame.video else ())
    patients = _link_ids(frames, namespaces, lambda frame: (frame.patient,) if frame.patient else ())
    return [
        replace(
            frame,
            video=video_ids[0] if video_ids else None,
            video_aliases=video_ids[1:],
            patient=patient_ids[0] if patient_ids else None,
        )
        for frame, video_ids, patient_ids in zip(frames, videos, patients, strict=True)
    ]


def _list_namespaces(parts: Sequence[DatasetPart]) -> list[str]:
    """Return the namespace of each part's ids. The subsets of one public dataset have the same."""
    namespace_by_public_name: dict[str, str] = {}
    namespaces = []
    for part in parts:
        listing = part.listing
        if listing.shared_videos == "distinct":
            namespaces.append(part.name)
        elif listing.public or listing.synthetic:
            namespaces.append(namespace_by_public_name.setdefault(listing.name or part.name, part.name))
        else:
            namespaces.append(_SHARED_NAMESPACE)
    return namespaces


def _link_ids(
    frames: Sequence[Frame], namespaces: Sequence[str], get_ids: Callable[[Frame], tuple[str, ...]]
) -> list[tuple[str, ...]]:
    """Return the new ids of each frame. `get_ids` returns its id followed by the aliases, or nothing if unknown."""
    records = [
        (frame.part_index, namespace, get_ids(frame)) for frame, namespace in zip(frames, namespaces, strict=True)
    ]
    namespaces_by_id = defaultdict(set)
    for _, namespace, ids in set(records):
        for name in ids:
            namespaces_by_id[_normalize_id(name)].add(namespace)

    # An id is prefixed only if it collides, so that models that were trained on one of the datasets recognize it.
    prefixed_ids = {}
    owners_by_id = defaultdict(set)
    for record in set(records):
        part_index, namespace, ids = record
        collides = namespace and any(len(namespaces_by_id[_normalize_id(name)]) > 1 for name in ids)
        prefixed_ids[record] = tuple(f"{namespace}/{name}" for name in ids) if collides else ids
        for name in ids:
            owners_by_id[namespace, _normalize_id(name)].add((part_index, prefixed_ids[record][0]))

    groups = DisjointSet[str]()
    for owners in owners_by_id.values():
        part_indices, names = zip(*owners, strict=True)
        if len(set(part_indices)) > 1:
            for name in names:
                groups.merge_sets(names[0], name)
    new_ids = {
        record: tuple(dict.fromkeys((groups.find_root(ids[0]), *ids))) if ids else ()
        for record, ids in prefixed_ids.items()
    }
    return [new_ids[record] for record in records]


def _normalize_id(name: str) -> str:
    return normalize_id(name) or name
