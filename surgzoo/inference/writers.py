"""The layout and the file formats of `predict`'s output directory."""

import io
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from surgzoo.classes import ClassTable
from surgzoo.data.masks import sign_prediction
from surgzoo.errors import SurgzooError
from surgzoo.imaging.io import encode_array
from surgzoo.imaging.legend import render_legend
from surgzoo.imaging.visualization import create_palette_image, draw_overlay, find_class_ids
from surgzoo.inference.inputs import ImageInput, VideoInput
from surgzoo.utils.files import encode_json
from surgzoo.utils.overwrite import Conflict, OutputDirectory, compute_input_id

MAX_IMAGE_SIDE = 65_500  # libjpeg's limit, for the overlay


class ImagePaths(NamedTuple):
    mask: Path
    overlay: Path
    probabilities: Path


class VideoPaths(NamedTuple):
    overlay: Path
    areas: Path


class PredictionWriter:
    """Writes predictions below `path` under the overwrite rule.

    `video_masks` enables a mask per video frame, and `probabilities` an array per image and per video frame.
    """

    def __init__(self, path: Path, class_table: ClassTable, video_masks: bool, probabilities: bool) -> None:
        self.class_table = class_table
        self._video_masks = video_masks
        self._probabilities = probabilities
        self._directory = OutputDirectory(path, "`out=`")

    def get_image_paths(self, name: str) -> ImagePaths:
        root = self._directory.path
        return ImagePaths(
            mask=root / f"masks/{name}.png",
            overlay=root / f"overlays/{name}.jpg",
            probabilities=root / f"probabilities/{name}.npy",
        )

    def get_video_paths(self, name: str) -> VideoPaths:
        root = self._directory.path
        return VideoPaths(overlay=root / f"overlays/{name}.mp4", areas=root / f"areas/{name}.csv")

    def check_overwrite(self, images: Sequence[ImageInput], videos: Sequence[VideoInput]) -> None:
        input_ids: dict[Path, str] = {}
        for image in images:
            paths = self._list_page_outputs(image) if image.page_count > 1 else self._list_image_outputs(image.name)
            input_ids |= dict.fromkeys(paths, image.input_id)
        for video in videos:
            paths = [*self.get_video_paths(video.name), *self._list_frame_outputs(video)]
            input_ids |= dict.fromkeys(paths, video.input_id)
        sources = [*(image.path for image in images), *(video.source for video in videos)]
        self._directory.check_overwrite(input_ids, [source for source in sources if isinstance(source, Path)])

    def check_free_space(self, video: VideoInput, probabilities: np.ndarray | None, frame_count: int | None) -> None:
        """Raise if `frame_count` arrays like `probabilities` would fill the disk. An hour of 1080p takes terabytes."""
        if probabilities is None or not frame_count:
            return
        required_bytes = probabilities.nbytes * frame_count
        replaced_bytes = sum(path.stat().st_size for path in self._list_frame_outputs(video))
        free_bytes = shutil.disk_usage(self._directory.path).free + replaced_bytes
        if required_bytes > free_bytes:
            raise SurgzooError(
                f"The probabilities of the {frame_count:,} frames of {video.name} need {required_bytes / 2**30:,.1f} "
                f"GiB, but {free_bytes / 2**30:,.1f} GiB are free. Omit `probabilities=`, or choose another `out=`."
            )

    def write_class_table(self) -> None:
        path = self._directory.path / "classes.json"
        content = encode_json(asdict(self.class_table.assign_colors()))
        if path.is_file() and path.read_bytes() == content:
            return
        # The file describes every mask in the directory, so its input is the class table itself.
        input_id = compute_input_id(f"predict {content.hex()}")
        if self._directory.find_conflict(path, input_id) is Conflict.OTHER_INPUT:
            raise SurgzooError(f"{path} lists other classes than this model's. Choose another `out=`.")
        self._directory.write_files({path: content}, input_id)

    def write_page(
        self, image: ImageInput, page_index: int, frame: np.ndarray, mask: np.ndarray, probabilities: np.ndarray | None
    ) -> Path:
        """Write the mask, the overlay and any probabilities, and return the mask's path."""
        paths = self.get_image_paths(image.get_page_name(page_index))
        remark = "synthetic" if image.is_synthetic else ""
        contents = {paths.mask: self._encode_mask(mask), paths.overlay: self._encode_overlay(frame, mask, remark)}
        if probabilities is not None:
            contents[paths.probabilities] = encode_array(probabilities)
        self._directory.write_files(contents, image.input_id, durable=False)
        return paths.mask

    def delete_pages(self, image: ImageInput) -> None:
        """Delete earlier outputs, so that none remains from a version of the file that had more pages."""
        self._directory.delete_files(self._list_page_outputs(image), image.input_id)

    @contextmanager
    def write_video_in_place(self, video: VideoInput) -> Iterator[Callable[[], None]]:
        """Delete earlier frame files, create the video's files, and yield the function that renews their lease."""
        self._directory.delete_files(self._list_frame_outputs(video), video.input_id)
        with self._directory.write_in_place(self.get_video_paths(video.name), video.input_id) as renew_lease:
            yield renew_lease

    def write_frame(
        self, video: VideoInput, frame_index: int, mask: np.ndarray, probabilities: np.ndarray | None
    ) -> None:
        """Write the files of one video frame that are enabled."""
        paths = self.get_image_paths(f"{video.name}/{frame_index:06}")
        contents = {paths.mask: self._encode_mask(mask)} if self._video_masks else {}
        if probabilities is not None:
            contents[paths.probabilities] = encode_array(probabilities)
        if contents:
            self._directory.write_files(contents, video.input_id, durable=False)

    def _list_image_outputs(self, name: str) -> list[Path]:
        paths = self.get_image_paths(name)
        return list(paths) if self._probabilities else [paths.mask, paths.overlay]

    def _list_page_outputs(self, image: ImageInput) -> list[Path]:
        return _list_numbered_files(self._list_image_outputs(f"{image.name}/0"))

    def _list_frame_outputs(self, video: VideoInput) -> list[Path]:
        paths = self.get_image_paths(f"{video.name}/0")
        is_enabled = {paths.mask: self._video_masks, paths.probabilities: self._probabilities}
        return _list_numbered_files([path for path in is_enabled if is_enabled[path]])

    def _encode_mask(self, mask: np.ndarray) -> bytes:
        # The checksum identifies an unedited prediction even after it is copied into a dataset.
        metadata = PngImagePlugin.PngInfo()
        metadata.add_text("comment", sign_prediction(mask.tobytes()))
        buffer = io.BytesIO()
        create_palette_image(mask, self.class_table).save(buffer, "PNG", pnginfo=metadata, compress_level=3)
        return buffer.getvalue()

    def _encode_overlay(self, frame: np.ndarray, mask: np.ndarray, remark: str) -> bytes:
        legend = render_legend(self.class_table, mask.shape, find_class_ids([mask], self.class_table), remark)
        overlay = draw_overlay(frame, mask, self.class_table, legend)[:MAX_IMAGE_SIDE]  # can only crop the legend
        buffer = io.BytesIO()
        Image.fromarray(overlay).save(buffer, "JPEG", quality=90, subsampling=0)
        return buffer.getvalue()


def _list_numbered_files(example_paths: Sequence[Path]) -> list[Path]:
    """Return the files that have the directory and suffix of an example path, and a frame index as their stem."""
    return [
        path
        for example_path in example_paths
        for path in example_path.parent.glob("[0-9]" * 6 + f"*{example_path.suffix}")
        if path.stem.isdecimal()
    ]
