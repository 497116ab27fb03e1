"""Run an exported model without torch or surgzoo: python onnx_only.py model.onnx frame.png mask.png"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image

if __name__ == "__main__":
    model_path, image_path, mask_path = sys.argv[1:]
    session = onnxruntime.InferenceSession(model_path)
    metadata = session.get_modelmeta().custom_metadata_map

    image = np.asarray(Image.open(image_path).convert("RGB"))
    (masks,) = session.run(["mask"], {"image": image[None]})
    mask = masks[0]

    for class_id, class_name in enumerate(json.loads(metadata["classes"])):
        print(f"{class_name}: {(mask == class_id).mean():.1%}")
    mask_image = Image.fromarray(mask)
    mask_image.putpalette([channel for color in json.loads(metadata["colors"]) for channel in color])
    mask_image.save(mask_path)
