"""Predictions computed without surgzoo's preprocessing and postprocessing."""

import copy

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F


@torch.no_grad()
def compute_reference_probabilities(model, frame):
    """Return the KxHxW probabilities of an HxWx3 uint8 frame, with Pillow's resizing."""
    config = model.config
    height, width = config.size or frame.shape[:2]
    resized = np.array(Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR))
    images = torch.tensor((resized / 255 - config.mean) / config.std, dtype=torch.float32).permute(2, 0, 1)[None]
    logits = copy.deepcopy(model).cpu().eval()(images)
    logits = F.interpolate(logits, frame.shape[:2], mode="bilinear")[0]
    if len(logits) == 1:
        return torch.cat([1 - logits.sigmoid(), logits.sigmoid()]).numpy()
    return logits.softmax(0).numpy()
