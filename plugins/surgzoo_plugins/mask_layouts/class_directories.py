"""One directory of binary masks for each class: images/NAME.png, masks/grasper/NAME.png, masks/liver/NAME.png."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from surgzoo.classes import IGNORE_INDEX
from surgzoo.data import Frame, Listing, Tree, find_cache_path, map_cached, pair_files, parse_split_name
from surgzoo.errors import SurgzooError, create_unknown_name_error, get_problems
from surgzoo.utils import format_count, normalize_unicode
from surgzoo_plugins.annotations.base import format_label_counts
from surgzoo_plugins.datasets.common import create_layout_error
from surgzoo_plugins.mask_layouts.class_layers import ClassLayerPainter, LayerSummary
from surgzoo_plugins.mask_layouts.class_names import create_sorted_classes, normalize_background
from surgzoo_plugins.mask_layouts.directories import assign_splits, find_directory_pairs

_SAMPLED_DIRECTORY_COUNT = 8  # keeps detection linear if there is a mask directory per video


class _Group(NamedTuple):
    """An image directory, and the parent of the class directories that contain its masks."""

    image_directory: Path
    mask_directory: Path
    prefix: tuple[str, ...]  # the split and video directories above both


class _LayeredFrame(NamedTuple):
    frame: Frame
    painter: ClassLayerPainter
    summary: LayerSummary


class ClassDirectories:
    """Reads the class directories, which may be above or below split and video directories.

    Args:
        on_top: The names of the classes to paint last, in that order.
    """

    def __init__(self, on_top: Sequence[str] = ()) -> None:
        self.on_top = on_top

    @staticmethod
    def recognises(tree: Tree) -> bool:
        """Require an image with masks in two directories, which directories of videos or splits cannot have."""
        groups_by_pair = [list(_find_groups(tree, *pair)) for pair in find_directory_pairs(tree)]
        if not all(groups_by_pair):
            return False
        return any(_has_image_with_several_masks(tree, group) for groups in groups_by_pair for group in groups)

    def read(self, tree: Tree) -> Listing:
        directory_pairs = list(find_directory_pairs(tree))
        groups = [group for pair in directory_pairs for group in _find_groups(tree, *pair)]
        if not groups:
            raise create_layout_error(tree.root, "class directories", "images/NAME.png and masks/CLASS/NAME.png")
        names = [_get_class_name(child) for group in groups for child in tree.subdirectories[group.mask_directory]]
        classes = create_sorted_classes(names, groups[0].mask_directory)
        value_by_name = {entry.name: value for value, entry in enumerate(classes[1:], 1)}
        top_values = self._resolve_top_values(value_by_name)

        listing = Listing(classes=classes, ignore=(IGNORE_INDEX,), drawn=True)
        painter_by_frame = {
            frame: ClassLayerPainter(path_by_value, top_values)
            for group in groups
            for frame, path_by_value in _pair_group(tree, group, value_by_name, listing)
        }
        labeled_images = {frame.image for frame in painter_by_frame}
        for image_directory, mask_directory in directory_pairs:
            for _, image in tree.iterate_images(image_directory):
                if image not in labeled_images:
                    listing.unlabelled[image] = f"has no mask in any class directory of {mask_directory}"
        layered_frames = _summarize_frames(painter_by_frame, listing, tree.root)
        layered_frames = _resolve_missing_masks(layered_frames, value_by_name, listing)
        _report_overlaps(layered_frames, listing)
        listing.frames = [replace(frame, painter=painter) for frame, painter, _ in layered_frames]
        assign_splits(listing)
        return listing

    def _resolve_top_values(self, value_by_name: Mapping[str, int]) -> tuple[int, ...]:
        for name in self.on_top:
            if name not in value_by_name:
                raise create_unknown_name_error("class in `on_top`", name, value_by_name)
        return tuple(value_by_name[name] for name in self.on_top)


def _find_groups(tree: Tree, image_root: Path, mask_root: Path) -> Iterator[_Group]:
    """Descend through the split and video directories that both sides have, down to the class directories."""
    stack = [_Group(image_root, mask_root, image_root.parent.relative_to(tree.root).parts)]
    while stack:
        group = stack.pop()
        image_children = {child.name.casefold(): child for child in tree.subdirectories[group.image_directory]}
        mask_children = tree.subdirectories[group.mask_directory]
        shared_children = [child for child in mask_children if child.name.casefold() in image_children]
        for child in reversed(shared_children):
            stack.append(_Group(image_children[child.name.casefold()], child, (*group.prefix, child.name)))
        if mask_children and not shared_children and not tree.list_images(group.mask_directory):
            yield group


def _has_image_with_several_masks(tree: Tree, group: _Group) -> bool:
    directories = tree.subdirectories[group.mask_directory]
    if len(directories) < 2 or any(parse_split_name(directory.name, strict=True) for directory in directories):
        return False
    mask_counts = Counter[Path]()
    for directory in directories[:_SAMPLED_DIRECTORY_COUNT]:
        listing = pair_files(tree.root, group.image_directory, directory, tree=tree)
        mask_counts.update(frame.image for frame in listing.frames)
        if mask_counts.total() > len(mask_counts):
            return True
    return False


def _get_class_name(directory: Path) -> str:
    return normalize_background(normalize_unicode(directory.name))


def _pair_group(
    tree: Tree, group: _Group, value_by_name: Mapping[str, int], listing: Listing
) -> Iterator[tuple[Frame, dict[int, Path]]]:
    """Yield each frame that has a mask, with its mask file for each class. Record the problems in `listing`."""
    frame_by_key: dict[str, Frame] = {}
    paths_by_key = defaultdict[str, dict[int, Path]](dict)
    for directory in tree.subdirectories[group.mask_directory]:
        value = value_by_name.get(_get_class_name(directory))
        if value and any(tree.iterate_images(directory)):  # the background is what no other class covers
            class_listing = pair_files(tree.root, group.image_directory, directory, tree=tree)
            listing.problems += class_listing.problems
            for frame in class_listing.frames:
                frame_by_key.setdefault(frame.key, frame)
                paths_by_key[frame.key][value] = frame.mask
    for key, frame in sorted(frame_by_key.items()):
        local_path = normalize_unicode("/".join((*group.prefix, frame.local_path)))
        yield replace(frame, local_path=local_path), paths_by_key[key]


def _summarize_frames(
    painter_by_frame: Mapping[Frame, ClassLayerPainter], listing: Listing, root: Path
) -> list[_LayeredFrame]:
    """Return the frames whose masks are valid, and record the problems of the others in `listing`."""
    painters = list(painter_by_frame.values())
    cache_path = find_cache_path(root, "class layers", ".json")
    get_sources = attrgetter("sources")
    results = map_cached(ClassLayerPainter.summarize_layers, painters, get_sources, cache_path, "Reading masks")
    layered_frames = []
    for (frame, painter), result in zip(painter_by_frame.items(), results, strict=True):
        if isinstance(result, SurgzooError):
            listing.problems += get_problems(result)
        else:
            layered_frames.append(_LayeredFrame(frame, painter, LayerSummary._make(result)))
    return layered_frames


def _resolve_missing_masks(
    layered_frames: list[_LayeredFrame], value_by_name: Mapping[str, int], listing: Listing
) -> list[_LayeredFrame]:
    """Return the completely labeled frames, and record the others in `listing`.

    A missing file means that its class is not visible, unless other frames state that with an empty mask.
    """
    empty_mask_by_value = {
        value: item.painter.path_by_value[value] for item in layered_frames for value in item.summary.empty_values
    }
    missing_counts = Counter[str]()
    labeled_frames = []
    for item in layered_frames:
        missing_names = [name for name, value in value_by_name.items() if value not in item.painter.path_by_value]
        unlabeled_name = next((name for name in missing_names if value_by_name[name] in empty_mask_by_value), None)
        if unlabeled_name:
            empty_mask = empty_mask_by_value[value_by_name[unlabeled_name]]
            listing.unlabelled[item.frame.image] = (
                f"has no mask of {unlabeled_name!r}, whose absence other frames state with an empty mask ({empty_mask})"
            )
        else:
            missing_counts.update(missing_names)
            labeled_frames.append(item)
    if missing_counts:
        counts = format_label_counts(missing_counts)
        listing.notes.append(f"Missing mask files, whose class is assumed not visible: {counts}.")
    return labeled_frames


def _report_overlaps(layered_frames: list[_LayeredFrame], listing: Listing) -> None:
    overlapping_frames = [item for item in layered_frames if item.summary.overlap_count]
    if not overlapping_frames:
        return
    overlap_count = sum(item.summary.overlap_count for item in overlapping_frames)
    foreground_count = sum(item.summary.foreground_count for item in layered_frames)
    description = (
        f"{format_count(overlap_count, 'pixel')} where classes overlap, in "
        f"{format_count(len(overlapping_frames), 'frame')} such as {overlapping_frames[0].frame.image}"
    )
    if overlap_count > foreground_count / 2:
        listing.problems.append(
            f"Most of the foreground would be ignored: {description}. In dataset.yaml, list the visible classes in "
            "`on_top`. If the directories are versions or annotators of one mask, select one with `masks:`."
        )
    else:
        listing.notes.append(f"Ignored {description}. `on_top` in dataset.yaml assigns them to a class.")
