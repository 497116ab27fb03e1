"""Rebuilds the files that a release wrote from their recorded structure.

The fixtures hold no weights and no images: tensor values derive from their keys, and pixels from their file names.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import surgzoo

FIXTURES = Path(__file__).with_name("fixtures")

ROOT_PLACEHOLDER = "<root>"

HEIGHT = 32
WIDTH = 64

MASK_VALUES = (0, 10, 20)


def read_fixture(name):
    return json.loads((FIXTURES / f"{name}.json").read_text(encoding="utf-8"))


def generate_bytes(seed_text, size):
    """Pseudo-random bytes that, unlike a NumPy generator's, are identical in every library version."""
    return np.frombuffer(hashlib.shake_128(seed_text.encode()).digest(size), np.uint8)


def generate_tensor(key, shape):
    """Values scaled so that activations keep their magnitude through a deep network."""
    if key.endswith("num_batches_tracked"):
        return torch.zeros(shape, dtype=torch.int64)
    noise = generate_bytes(key, int(np.prod(shape))).reshape(shape).astype(np.float32) / 127.5 - 1
    if len(shape) > 1:
        return torch.as_tensor(noise * (3 / np.prod(shape[1:])) ** 0.5, dtype=torch.float32)
    is_scale = key.endswith(("running_var", "weight"))
    return torch.as_tensor(1 + noise / 4 if is_scale else noise / 10)


def get_shapes(tensors):
    return {key: list(tensor.shape) for key, tensor in tensors.items()}


def write_weights(path, shapes):
    safetensors.torch.save_file({key: generate_tensor(key, shape) for key, shape in shapes.items()}, path)


def compute_logits(config, shapes, directory):
    """Write a model directory, load it, and sample each output. Float64 makes the values independent of the CPU."""
    (directory / "config.json").write_text(json.dumps(config))
    write_weights(directory / "model.safetensors", shapes)
    model = surgzoo.load(directory).double()
    image = torch.from_numpy(generate_bytes("image", 3 * 64 * 128) / 64 - 2).view(1, 3, 64, 128)
    with torch.no_grad():
        outputs = model.outputs(image)
    return {name: output.flatten()[:: max(1, output.numel() // 23)].tolist() for name, output in outputs.items()}


def write_dataset(root):
    """Five videos of three frames, as uncompressed Netpbm files, whose bytes depend on no encoder."""
    for kind in ("images", "masks"):
        (root / kind).mkdir(parents=True)
    for name in (f"case{video}_{index:03}" for video in range(5) for index in range(3)):
        class_ids = generate_bytes(f"{name} mask", 8).reshape(2, 4).repeat(16, 0).repeat(16, 1) % 3
        texture = generate_bytes(name, 8 * 16 * 3).reshape(8, 16, 3).repeat(4, 0).repeat(4, 1) // 2
        image = texture + 120 * np.eye(3, dtype=np.uint8)[class_ids]
        mask = np.array(MASK_VALUES, np.uint8)[class_ids]
        (root / "images" / f"{name}.ppm").write_bytes(b"P6 %d %d 255\n" % (WIDTH, HEIGHT) + image.tobytes())
        (root / "masks" / f"{name}.pgm").write_bytes(b"P5 %d %d 255\n" % (WIDTH, HEIGHT) + mask.tobytes())
    return root


def decode_state(value, path=()):
    """Invert `record.encode_state`."""
    if isinstance(value, list):
        return [decode_state(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    if "__tuple__" in value:
        return tuple(decode_state(value["__tuple__"], path))
    if "__items__" in value:
        return {key: decode_state(item, (*path, key)) for key, item in value["__items__"]}
    if "__scalar__" in value:
        return torch.tensor(value["__scalar__"], dtype=getattr(torch, value["dtype"]))
    if "__shape__" in value and path[0] == "model":
        return generate_tensor(path[-1], value["__shape__"])
    if "__shape__" in value:  # optimizer state, whose second moments must be positive
        return generate_tensor(str(path), value["__shape__"]).abs() + 0.01
    return {key: decode_state(item, (*path, key)) for key, item in value.items()}


def restore_files(files, root):
    """Write a recorded directory tree below `root`."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".safetensors":
            write_weights(path, content)
        elif path.suffix == ".pt":
            torch.save(decode_state(content), path)
        else:
            path.write_bytes(content.replace(ROOT_PLACEHOLDER, root.as_posix()).encode())
