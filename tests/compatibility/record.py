"""Records the fixtures of a release. Run it with that release installed, and never to make a failing test pass.

python tests/compatibility/record.py
"""

import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import safetensors.torch
import torch
from released import FIXTURES, ROOT_PLACEHOLDER, compute_logits, get_shapes, restore_files, write_dataset

import surgzoo
from surgzoo import registry
from surgzoo.testing.contracts import create_small_model
from surgzoo.training.trainer import Trainer

# One for each code path of the timm adapter: plain ViT, NHWC, VGG, stride-4 stem, multi-branch and narrow strided 1x1.
TIMM_ENCODERS = (
    "test_vit",
    "swin_tiny_patch4_window7_224",
    "vgg11",
    "test_convnext",
    "hrnet_w18_small",
    "mobileone_s0",
)

MANIFEST = """\
classes:
  - {name: background, value: 0}
  - {name: liver, value: 10, group: organ}
  - {name: hook, color: [20, 20, 20], group: tool}
ignore: [255]
video: '^(case\\d+)_'
license: cc-by-4.0
"""

SETTINGS = {
    "model": "unet_test_resnet",
    "pretrained": False,
    "decoder_args": {"widths": [8, 8, 8, 8]},
    "batch_size": 4,
    "precision": "fp32",
    "augment": None,
    "epochs": 2,
}


def list_model_cases():
    cases = {f"decoder-{name}": {"name": f"{name}_test_resnet"} for name in surgzoo.list_plugins("decoder")}
    for name in (*surgzoo.list_plugins("encoder"), *TIMM_ENCODERS):
        cases[f"encoder-{name}"] = {"name": f"unet_{name}"}
    for name in surgzoo.list_plugins("block"):
        decoder_args = {registry.load("block", name).role: name}
        cases[f"block-{name}"] = {"name": "unet_test_resnet", "decoder_args": decoder_args}
    for name in surgzoo.list_plugins("head"):
        cases[f"head-{name}"] = {"name": "unet_test_resnet", "head": name}
    return cases


def record_models(directory):
    cases = {}
    backbones = []
    for name, options in list_model_cases().items():
        model = create_small_model(**options)
        model.save(directory / name)
        config = json.loads((directory / name / "config.json").read_text())
        shapes = get_shapes(model.state_dict())
        logits = compute_logits(config, shapes, directory / name)
        # Most cases share a backbone, which is stored once.
        backbone = {key: shapes.pop(key) for key in list(shapes) if key.startswith("encoder.backbone.")}
        if backbone not in backbones:
            backbones.append(backbone)
        cases[name] = {"config": config, "backbone": backbones.index(backbone), "shapes": shapes, "logits": logits}
    write_fixture("models", cases)
    write_fixture("backbones", dict(enumerate(backbones)))


def encode_state(value):
    """`state.pt` as JSON, with shapes in place of tensors."""
    if isinstance(value, torch.Tensor) and value.ndim:
        return {"__shape__": list(value.shape)}
    if isinstance(value, torch.Tensor):
        return {"__scalar__": value.item(), "dtype": str(value.dtype).removeprefix("torch.")}
    if isinstance(value, tuple):
        return {"__tuple__": encode_state(list(value))}
    if isinstance(value, list):
        return [encode_state(item) for item in value]
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        return {"__items__": [[key, encode_state(item)] for key, item in value.items()]}
    if isinstance(value, dict):
        return {key: encode_state(item) for key, item in value.items()}
    return value


def encode_files(directory, root):
    files = {}
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(root).as_posix()
        if path.suffix == ".safetensors":
            files[name] = get_shapes(safetensors.torch.load_file(path))
        elif path.suffix == ".pt":
            files[name] = encode_state(torch.load(path, weights_only=True))
        elif path.suffix in (".json", ".yaml", ".csv", ".md"):
            files[name] = path.read_bytes().decode().replace(root.as_posix(), ROOT_PLACEHOLDER)
    return files


def interrupt_at(call_number):
    """Raise KeyboardInterrupt at the start of the given epoch, counted over all runs."""
    train_epoch = Trainer._train_epoch
    calls = []

    def train_or_interrupt(*arguments):
        calls.append(arguments)
        if len(calls) == call_number:
            raise KeyboardInterrupt
        return train_epoch(*arguments)

    return mock.patch.object(Trainer, "_train_epoch", train_or_interrupt)


def record_interrupted(name, root, call_number, command):
    """Interrupt `command`, and return its files, restored with seeded weights, and the result of repeating it."""
    try:
        with interrupt_at(call_number):
            command()
    except KeyboardInterrupt:
        files = encode_files(root / name, root)
    shutil.rmtree(root / name)
    restore_files(files, root)
    return files, command()


def record_run(root):
    data = write_dataset(root / "data")
    (data / "dataset.yaml").write_text(MANIFEST)

    def train():
        return surgzoo.train(data=data, out=root / "run", resume=True, device="cpu", **SETTINGS)

    files, run = record_interrupted("run", root, 2, train)
    scores = surgzoo.evaluate(run / "last", data, split="all", device="cpu")
    expected = {"history": run.history, "caveats": scores["caveats"]}
    write_fixture("run", {"data/dataset.yaml": MANIFEST} | files | {"expected": expected})


def record_study(root):
    """Of its three runs, one is finished, one is interrupted and one has not started."""
    data = write_dataset(root / "data")
    definition = json.dumps({"settings": SETTINGS, "grid": {"loss": ["ce", "dice", "focal"]}})
    (root / "study.yaml").write_text(definition)
    surgzoo.register("recipe", "unused", {})  # a registered plugin keeps the runs in this process

    def run_study():
        return surgzoo.study(root / "study.yaml", data, out=root / "study", devices="cpu")

    files, ranking = record_interrupted("study", root, 4, run_study)
    expected = {row["setting"]: row["foreground_iou"] for row in ranking["settings"]}
    write_fixture("study", {"study.yaml": definition} | files | {"expected": expected})


def write_fixture(name, entries):
    lines = [f"{json.dumps(str(key))}:{json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()]
    (FIXTURES / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for record in (record_models, record_run, record_study):
        with TemporaryDirectory() as scratch:
            os.environ["SURGZOO_CACHE"] = str(Path(scratch, "cache"))
            record(Path(scratch).resolve())
