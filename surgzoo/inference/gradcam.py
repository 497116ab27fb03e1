"""`explain`: Grad-CAM heatmaps for each stage of the decoder."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from surgzoo import schema
from surgzoo.classes import ClassTable
from surgzoo.errors import SurgzooError
from surgzoo.imaging.fonts import draw_text, make_labels
from surgzoo.imaging.io import read_frame
from surgzoo.imaging.legend import render_legend
from surgzoo.imaging.visualization import compute_tile_size, draw_overlay, find_class_ids, resize_mask
from surgzoo.inference.backends import prepare_model
from surgzoo.model import Model
from surgzoo.model.processing import crop_borders, logits_to_mask, resize_frame
from surgzoo.model.segmentation_model import TorchBackend
from surgzoo.model.segmenter import Segmenter
from surgzoo.nn import resize
from surgzoo.runtime.devices import translate_out_of_memory
from surgzoo.utils.files import PathLike
from surgzoo.utils.overwrite import OutputDirectory, compute_input_id

_TILE_WIDTH = 320
_TILES_PER_COLUMN = 3
_CAPTION_HEIGHT = 22
_CAPTION_FONT_SIZE = 14
_MAX_CAPTION_LENGTH = 36
_MAX_FILE_STEM_LENGTH = 60


class ActivationMap(NamedTuple):
    stride: int
    heatmap: np.ndarray  # HxW float32 in [0, 1], at the network's input size


@schema.check_keywords
@translate_out_of_memory("Choose a smaller image, or another `device=`.")
def explain(
    model: Model | PathLike, image: PathLike, out: PathLike, *, classes: Sequence[str] = (), device: str | None = None
) -> list[Path]:
    """Draw the Grad-CAM heatmaps of an image: one sheet per class, with a column for each stage of the decoder.

    The target is the sum of the class's logits over the pixels where it is predicted, or over all pixels if it is not.

    Args:
        model: A trained `Model`, a run, a model directory, `"hf-hub:ORG/NAME"` or a name from `list_weights`.
        image: The image file.
        out: The output directory.
        classes: The class names. The default is every predicted class except the background.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`. By default a saved model uses the best device, and
            a `Model` stays on its own.

    Returns:
        The path of each sheet, `out/IMAGE_STEM/CLASS_ID_CLASS_NAME.png`.

    Raises:
        ConfigError: A class name or a keyword is unknown.
        SurgzooError: The model or the image cannot be loaded, the model predicts only background and `classes` is
            empty, or a sheet would overwrite another file.
    """
    torch_model = prepare_model(model, device)
    config = torch_model.config
    class_table = config.classes
    image_path = Path(image).expanduser()
    frame = crop_borders(read_frame(image_path, config.bit_depth), config)
    class_names = [classes] if isinstance(classes, str) else classes
    class_ids = [class_table.get_class_id(name) for name in class_names]
    mask = Segmenter([TorchBackend(torch_model)]).segment_frame(frame)
    if not class_ids:
        class_ids = [class_id for class_id in np.unique(mask).tolist() if class_id != class_table.background]
    if not class_ids:
        raise SurgzooError(f"The model predicts only background in {image_path}. Set `classes=`, or use another image.")

    output_directory = OutputDirectory(Path(out).expanduser(), "`out=`")
    input_id = compute_input_id("explain", image_path)
    paths = [output_directory.path / image_path.stem / _make_file_name(class_table, class_id) for class_id in class_ids]
    output_directory.check_overwrite(dict.fromkeys(paths, input_id), [image_path])
    maps_by_class = compute_activation_maps(torch_model, frame, class_ids)
    contents = {}
    for path, class_id, activation_maps in zip(paths, class_ids, maps_by_class, strict=True):
        buffer = io.BytesIO()
        _draw_sheet(frame, mask, class_table, class_id, activation_maps).save(buffer, "PNG")
        contents[path] = buffer.getvalue()
    output_directory.write_files(contents, input_id)
    return list(contents)


def compute_activation_maps(model: Model, frame: np.ndarray, class_ids: Sequence[int]) -> Iterator[list[ActivationMap]]:
    """Yield for each class the Grad-CAM of every decoder stage that its logits depend on, coarsest first."""
    stage_features: list[Tensor] = []
    network_input = model.normalize(resize_frame(frame, model.config.size)[None]).requires_grad_()
    hook = model.decoder.register_forward_hook(lambda module, inputs, output: stage_features.extend(output))
    with hook, model.inference(), torch.enable_grad():
        logits = model(network_input)[0]
        logits_by_class = list(logits if len(logits) > 1 else torch.cat([-logits, logits]))
    mask = torch.from_numpy(logits_to_mask(logits.detach(), logits.shape[1:])).to(network_input.device)
    strides: Sequence[int] = model.decoder.strides  # type: ignore[assignment]
    for class_id in class_ids:
        region = mask == class_id
        pixel_weights = (region if region.any() else ~region).to(logits)
        gradients = torch.autograd.grad(
            logits_by_class[class_id], stage_features, pixel_weights, retain_graph=True, allow_unused=True
        )
        activation_maps = [
            ActivationMap(stride, _compute_heatmap(features, gradient, stride, network_input.shape[2:]))
            for features, gradient, stride in zip(stage_features, gradients, strides, strict=True)
            if gradient is not None
        ]
        yield activation_maps[::-1]


def _compute_heatmap(features: Tensor, gradient: Tensor, stride: int, input_size: Sequence[int]) -> np.ndarray:
    channel_weights = gradient.mean((2, 3), keepdim=True)
    heatmap = (features.detach() * channel_weights).sum(1, keepdim=True).float()
    padded_size = [side * stride for side in heatmap.shape[2:]]
    height, width = input_size
    heatmap = resize(heatmap, padded_size)[0, 0, :height, :width].relu()
    return (heatmap / heatmap.max().clamp(min=1e-30)).cpu().numpy()


def _make_file_name(class_table: ClassTable, class_id: int) -> str:
    class_name = re.sub(r"\W+", "_", class_table.names[class_id])[:_MAX_FILE_STEM_LENGTH]
    return f"{class_id}_{class_name}.png"


def _draw_sheet(
    frame: np.ndarray,
    mask: np.ndarray,
    class_table: ClassTable,
    class_id: int,
    activation_maps: Sequence[ActivationMap],
) -> Image.Image:
    """Draw a column for the prediction, and one per stage with its heatmap in gray, in color and over the frame."""
    from matplotlib import colormaps

    tile_size = compute_tile_size(frame.shape, _TILE_WIDTH)
    thumbnail = Image.fromarray(frame).resize(tile_size)
    region = Image.fromarray(np.uint8(255) * (mask == class_id)).resize(tile_size)
    thumbnail_mask = resize_mask(mask, tile_size)
    overlay = Image.fromarray(draw_overlay(np.array(thumbnail), thumbnail_mask, class_table))
    class_label = make_labels(class_table.names, "class")[class_id]
    columns = [(class_label, [region, overlay, thumbnail])]
    for stride, heatmap in activation_maps:
        gray = Image.fromarray((255 * heatmap).astype(np.uint8)).resize(tile_size)
        colored = Image.fromarray(colormaps["turbo"](np.asarray(gray), bytes=True)[..., :3])
        columns.append((f"Grad-CAM at stride {stride}", [gray, colored, Image.blend(thumbnail, colored, 0.5)]))

    tile_width, tile_height = tile_size
    grid_width = len(columns) * tile_width
    grid_height = _CAPTION_HEIGHT + _TILES_PER_COLUMN * tile_height
    legend = render_legend(class_table, (grid_height, grid_width), find_class_ids([thumbnail_mask], class_table))
    sheet = Image.new("RGB", (grid_width, grid_height + len(legend)))
    for column_index, (caption, tiles) in enumerate(columns):
        left = column_index * tile_width
        draw_text(sheet, (left + 6, 3), caption[:_MAX_CAPTION_LENGTH], _CAPTION_FONT_SIZE)
        for row_index, tile in enumerate(tiles):
            sheet.paste(tile, (left, _CAPTION_HEIGHT + row_index * tile_height))
    sheet.paste(Image.fromarray(legend), (0, grid_height))
    return sheet
