"""A directory of masks that any tool predicted, as a prediction source."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from surgzoo import schema
from surgzoo.checkpoint.provenance import UNKNOWN_TRAINING_CAVEAT
from surgzoo.classes import IGNORE_INDEX, ClassTable, decode_label, encode_label
from surgzoo.data import IMAGE_DIRECTORY_NAMES, MASK_DIRECTORY_NAMES, Dataset, Frame, Mask, Tree, open_dataset
from surgzoo.data.label_resolution import narrow_masks
from surgzoo.data.masks import MaskDecoding, MaskStatistics
from surgzoo.data.pairing import MASK_AFFIX, get_stem
from surgzoo.data.sources import DataSources
from surgzoo.errors import DatasetError, InvalidDatasetError, SurgzooError, create_unknown_name_error
from surgzoo.evaluation.predictors import open_dataset_for_model
from surgzoo.utils.files import PathLike, read_json
from surgzoo.utils.parallel import map_threaded
from surgzoo.utils.text import format_count

MASK_ENCODINGS = ("ids", "labels")  # class ids, or the values and colors of the dataset's masks

_MODEL_FILE_NAMES = ("config.json", "model.safetensors", "model/config.json", "settings.yaml")
_GENERIC_DIRECTORY_NAMES = {*IMAGE_DIRECTORY_NAMES, *MASK_DIRECTORY_NAMES}
_PREDICTION_AFFIX = re.compile(rf"{MASK_AFFIX.pattern}|[ _.-]pred(?:icted|iction)?$")


def is_mask_directory(path: object) -> bool:
    """Return whether `path` is a directory that contains neither a model nor a run."""
    if not isinstance(path, str | Path):
        return False
    directory = Path(path).expanduser()
    return directory.is_dir() and not any((directory / name).exists() for name in _MODEL_FILE_NAMES)


class MaskDirectorySource:
    """The predictions in a directory of mask files. `encoding` is one of `MASK_ENCODINGS`, or None to infer it."""

    def __init__(self, path: PathLike, encoding: str | None) -> None:
        if encoding not in (None, *MASK_ENCODINGS):
            raise create_unknown_name_error("`mask_values=`", encoding, MASK_ENCODINGS)
        root = Path(path).expanduser()
        self.name = f"the masks in {root.resolve().name}"
        self._directory = root / "masks" if (root / "masks").is_dir() else root
        self._class_table_path = root / "classes.json"
        self._encoding = encoding

    def open_dataset(self, data: DataSources, task: str | None) -> Dataset:
        if not self._class_table_path.is_file():
            return open_dataset(data, task=task)
        # `predict` writes classes.json beside masks of class ids.
        self._encoding = self._encoding or "ids"
        table = schema.parse(ClassTable, read_json(self._class_table_path), str(self._class_table_path))
        return open_dataset_for_model(table, data, task)

    def find_validation_keys(self, dataset: Dataset) -> set[str]:
        return set()

    def find_caveats(self, dataset: Dataset, frames: Sequence[Frame]) -> list[str]:
        return [UNKNOWN_TRAINING_CAVEAT]

    def prepare_predictions(self, dataset: Dataset, frames: Sequence[Frame]) -> None:
        """Match, validate and decode the files. A missing mask is an error: omitting hard frames would bias scores."""
        self._paths, problems = _match_files(self._directory, frames, dataset.frames)

        def inspect_frame(key: str) -> MaskStatistics | str:
            return _inspect_mask(self._paths[key], key, dataset.mask_sizes[key])

        inspections = list(map_threaded(inspect_frame, list(self._paths), "Checking masks"))
        problems += [inspection for inspection in inspections if isinstance(inspection, str)]
        if problems:
            headline = f"Cannot evaluate {self._directory}, which has {format_count(len(problems), 'problem')}:"
            raise InvalidDatasetError(headline, problems)
        statistics = [inspection for inspection in inspections if isinstance(inspection, MaskStatistics)]
        masks, narrow_codes = narrow_masks(statistics, dataset.table)
        decoding = self._select_decoding(list(masks), dataset)
        wide_ids = {wide_code: decoding.id_by_code[narrow_code] for wide_code, narrow_code in narrow_codes.items()}
        self._decoding = replace(decoding, id_by_code={**decoding.id_by_code, **wide_ids})

    def predict_masks(self, dataset: Dataset, frames: Sequence[Frame]) -> Iterator[np.ndarray]:
        def read_mask(frame: Frame) -> np.ndarray:
            return Mask.open(self._paths[frame.key]).to_class_ids(self._decoding)

        return iter(map_threaded(read_mask, frames))

    def _select_decoding(self, masks: list[MaskStatistics], dataset: Dataset) -> MaskDecoding:
        """Return the decoding that covers every value in `masks`. Raise if none does, or if two disagree."""
        valid_decodings = []
        mismatches = []
        for encoding, decoding in _create_decodings(masks, dataset).items():
            if self._encoding not in (None, encoding):
                continue
            unknown_label = _find_unknown_label(masks, decoding)
            if unknown_label:
                mismatches.append(f"As {encoding}, {unknown_label} is not a class.")
            else:
                valid_decodings.append(decoding)
        if not valid_decodings:
            raise DatasetError(
                f"Predicted masks must contain class ids or the dataset's labels. {' '.join(mismatches)}"
            )
        for mask in masks:
            if len({_decode_labels(mask, decoding) for decoding in valid_decodings}) > 1:
                raise DatasetError(
                    f"The values in {self._directory} are valid both as class ids and as the dataset's labels, which "
                    'give different classes. Pass `mask_values="ids"` or `mask_values="labels"`.'
                )
        return valid_decodings[0]


def _inspect_mask(path: Path, frame_key: str, expected_size: tuple[int, int]) -> MaskStatistics | str:
    """Return the statistics of a predicted mask, or the problem with it."""
    try:
        mask = Mask.open(path)
    except SurgzooError as error:
        return str(error)
    height, width = mask.shape[:2]
    if (height, width) != expected_size:
        expected_height, expected_width = expected_size
        return (
            f"{mask.path} is {height}x{width}, but the ground truth of {frame_key} is "
            f"{expected_height}x{expected_width}. Resize it."
        )
    return mask.compute_statistics()


def _create_decodings(masks: list[MaskStatistics], dataset: Dataset) -> dict[str, MaskDecoding]:
    """Return the decoding of each of `MASK_ENCODINGS`. A predicted ignore value counts as a false negative."""
    num_classes = len(dataset.table)
    white_code = encode_label(255)
    ids_by_id_code = {encode_label(class_id): class_id for class_id in range(num_classes)} | {white_code: IGNORE_INDEX}
    ids_by_label_code = dataset.table.ids | dict(dataset.decoding.id_by_code)
    if num_classes == 2 and all({0, white_code}.issuperset(mask.values) for mask in masks):
        # In binary 0/255 masks, 255 is the foreground and not the ignore value.
        ids_by_id_code[white_code] = 1
        ids_by_label_code = {code: class_id for code, class_id in ids_by_label_code.items() if class_id != IGNORE_INDEX}
    return {
        "ids": MaskDecoding(ids_by_id_code),
        "labels": MaskDecoding(ids_by_label_code, dataset.decoding.palette_by_color),
    }


def _decode_labels(mask: MaskStatistics, decoding: MaskDecoding) -> tuple[int, ...]:
    return tuple(decoding.id_by_code[code] for code in mask.get_codes(decoding.palette_by_color))


def _find_unknown_label(masks: list[MaskStatistics], decoding: MaskDecoding) -> str | None:
    """Return the first label that `decoding` lacks and its file, for an error message."""
    for mask in masks:
        for code in mask.get_codes(decoding.palette_by_color):
            if code not in decoding.id_by_code:
                return f"{decode_label(code)} in {mask.path}"
    return None


def _match_files(
    directory: Path, frames: Sequence[Frame], all_frames: Sequence[Frame]
) -> tuple[dict[str, Path], list[str]]:
    """Return the mask file of each frame key, and the problems.

    A frame matches the file with the longest common path suffix, unless that file shares a longer one with another
    of `all_frames`.
    """
    frame_stems = {frame.key: get_stem(frame.key) for frame in all_frames}
    keys_by_suffix = _index_by_suffix(frame_stems)
    file_stems = {}
    for name, path in Tree(directory).iterate_images():
        stem = get_stem(name)
        has_frame_name = stem.rpartition("/")[2] in keys_by_suffix
        file_stems[path] = stem if has_frame_name else _PREDICTION_AFFIX.sub("", stem, count=1)
    paths_by_suffix = _index_by_suffix(file_stems)
    selected_keys = {frame.key for frame in frames}

    paths = {}
    problems = []
    for frame in frames:
        suffix = _find_longest_suffix(frame_stems[frame.key], paths_by_suffix)
        candidates = [
            path
            for path in paths_by_suffix.get(suffix, ())
            if _find_longest_suffix(file_stems[path], keys_by_suffix) == suffix
        ]
        competing_keys = [key for key in keys_by_suffix.get(suffix, ()) if key in selected_keys]
        if not candidates:
            problems.append(f"{frame.key} has no predicted mask. Add one, or choose another `split=`.")
        elif len(candidates) > 1 or len(competing_keys) > 1:
            duplicates = candidates if len(candidates) > 1 else competing_keys
            problems.append(
                f"The match of {duplicates[0]} and {duplicates[1]} is ambiguous. "
                "Give the masks the same names and subdirectories as the frames."
            )
        else:
            paths[frame.key] = candidates[0]
    return paths, problems


def _list_suffixes(stem: str) -> list[str]:
    """Return "a/b/c", "b/c" and "c" for "a/b/c", without generic directories such as "images" and "masks"."""
    *directories, name = stem.split("/")
    components = [directory for directory in directories if directory not in _GENERIC_DIRECTORY_NAMES] + [name]
    return ["/".join(components[start:]) for start in range(len(components))]


def _find_longest_suffix(stem: str, index: Mapping[str, object]) -> str:
    return next((suffix for suffix in _list_suffixes(stem) if suffix in index), "")


def _index_by_suffix[T](stems: Mapping[T, str]) -> dict[str, list[T]]:
    index = defaultdict(list)
    for item, stem in stems.items():
        for suffix in _list_suffixes(stem):
            index[suffix].append(item)
    return dict(index)
