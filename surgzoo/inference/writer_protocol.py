"""The interface of the plugins in `surgzoo.writers`, which encode predictions in an annotation format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from surgzoo import registry
from surgzoo.classes import ClassTable

IMAGE_DIRECTORY_NAME = "images"


@dataclass(frozen=True)
class PredictedFrame:
    """A frame's prediction, as a writer receives it.

    Attributes:
        name: The POSIX path of the frame's file, relative to `images/` in the output directory.
        mask: The class ids, a uint8 array of shape (height, width).
    """

    name: str
    mask: np.ndarray


class AnnotationWriter(Protocol):
    """Encodes predictions in an annotation format. It does no I/O: surgzoo writes the frames and the returned files.

    The constructor may declare `class_table`, the model's `ClassTable`, and `directory_name`, the last component of
    the output directory.
    """

    def list_files(self, frame_names: Sequence[str]) -> Sequence[str]:
        """List the files in advance, so that the overwrite rule is checked before anything is predicted.

        Args:
            frame_names: The `name` of every frame.

        Returns:
            The POSIX paths that `build_files` returns for these frames, relative to the output directory.
        """

    def encode_frame(self, frame: PredictedFrame) -> Any:
        """Encode one frame. This runs on several threads, while the model predicts the next frames.

        Args:
            frame: The frame's name and mask.

        Returns:
            A record for `build_files`. It is kept until the last frame, so it should not reference the mask.
        """

    def build_files(self, records: Sequence[Any]) -> Mapping[str, bytes]:
        """Assemble the annotation files.

        Args:
            records: The result of `encode_frame` for each readable frame, sorted by the frame's name.

        Returns:
            The content of each file, by its POSIX path relative to the output directory.
        """


def create_annotation_writer(name: str, class_table: ClassTable, output_directory: Path) -> AnnotationWriter:
    injected_kwargs = {"class_table": class_table, "directory_name": output_directory.resolve().name}
    return registry.build("writer", name, injected_kwargs)
