"""Ground truth in which the background may contain the classes that a frame's dataset does not label.

In a target, such a pixel has an id above the class ids: the class count plus the index of its candidate set.
Augmentation, cropping and caching therefore preserve it as they do a class id.
"""

from dataclasses import replace

import numpy as np

from surgzoo.classes import IGNORE_INDEX
from surgzoo.data.dataset import Dataset, Frame
from surgzoo.data.masks import MaskDecoding
from surgzoo.errors import DatasetError


class PartialLabels:
    """Reads the targets of a dataset. If it labels every class, they equal its masks.

    Attributes:
        class_count: The number of classes.
        candidate_sets: For each id above the class ids, the classes that such a pixel may have, background first.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.class_count = len(dataset.table)
        self.candidate_sets: list[tuple[int, ...]] = []
        self._decodings = [self._encode_background(decoding) for decoding in dataset.decodings]
        if self.class_count + len(self.candidate_sets) > IGNORE_INDEX:
            raise DatasetError(
                f"The {self.class_count} classes and {len(self.candidate_sets)} different class lists exceed the "
                f"limit of {IGNORE_INDEX} together. Reduce the classes with `keep=` or `merge=`."
            )

    def read_target(self, frame: Frame) -> np.ndarray:
        """Return the HxW uint8 target of `frame`."""
        return frame.open_mask().to_class_ids(self._decodings[frame.part_index])

    def align_masks(self, frame: Frame, target: np.ndarray, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ground truth and the prediction to score.

        A predicted class that the dataset does not label counts as background where the ground truth may contain it.
        Elsewhere it is a false negative of the true class, and is not counted for its own class.
        """
        decoding = self._decodings[frame.part_index]
        if not decoding.unknown_ids:
            return target, prediction
        prediction = prediction.copy()
        for target_id, candidate_ids in enumerate(self.candidate_sets, self.class_count):
            is_ambiguous = target == target_id
            if is_ambiguous.any():
                prediction[is_ambiguous & np.isin(prediction, candidate_ids)] = candidate_ids[0]
                target = np.where(is_ambiguous, np.uint8(candidate_ids[0]), target)
        unscored_ids = set(decoding.unknown_ids) - set(decoding.id_by_code.values())  # a merged class may be in both
        prediction[np.isin(prediction, list(unscored_ids))] = IGNORE_INDEX
        return target, prediction

    def _encode_background(self, decoding: MaskDecoding) -> MaskDecoding:
        if not (decoding.unknown_ids and decoding.background_codes):
            return decoding
        background_id = decoding.id_by_code[decoding.background_codes[0]]
        candidate_ids = tuple(dict.fromkeys((background_id, *decoding.unknown_ids)))
        if background_id == IGNORE_INDEX or len(candidate_ids) == 1:
            return decoding
        if len(candidate_ids) == self.class_count:  # the pixel may have any class
            target_id = IGNORE_INDEX
        else:
            if candidate_ids not in self.candidate_sets:
                self.candidate_sets.append(candidate_ids)
            target_id = self.class_count + self.candidate_sets.index(candidate_ids)
        target_ids = dict.fromkeys(decoding.background_codes, target_id)
        return replace(decoding, id_by_code={**decoding.id_by_code, **target_ids})
