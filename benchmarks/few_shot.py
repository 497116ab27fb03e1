"""The `few_shot` recipe beside `unet_resnet18` on the same Endoscapes labels: whole commands, with all their overhead.

python benchmarks/few_shot.py ENDOSCAPES [--every 8] [--unet-size 96x160] [--unet-epochs 64] [--seeds 1]
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from training import run_training

from surgzoo.data import open_dataset
from surgzoo.training.settings import resolve_settings


def write_subset(root: str, frame_step: int, directory: Path) -> int:
    """Copy every `frame_step`-th training frame in name order, and all validation frames. Return the first count."""
    frames = sorted(open_dataset(root).frames, key=lambda frame: frame.image.name)
    training_frames = [frame for frame in frames if frame.split == "train"][::frame_step]
    validation_frames = [frame for frame in frames if frame.split == "val"]
    for frame in training_frames + validation_frames:
        for source in frame.sources:
            if isinstance(source, Path):
                (directory / source.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(source, directory / source.parent.name)
    return len(training_frames)


@click.command()
@click.argument("root")
@click.option("--every", default=8, help="Keep one in this many training frames.")
@click.option("--unet-size", default="96x160")
@click.option("--unet-epochs", default=64)
@click.option("--seeds", default=1)
def main(root: str, every: int, unet_size: str, unet_epochs: int, seeds: int) -> None:
    few_shot_epochs = resolve_settings(None, {"recipe": "few_shot"}).epochs
    contenders = {
        "unet_resnet18": (["unet_resnet18", "--size", unet_size], unet_epochs),
        "few_shot": (["--recipe", "few_shot"], few_shot_epochs),
    }
    with TemporaryDirectory() as temporary_directory:
        data = Path(temporary_directory, "data")
        print(f"{write_subset(root, every, data)} training frames\n")
        print("| Model | Seed | mIoU | Seconds |\n|---|---|---|---|")
        for name, (arguments, epochs) in contenders.items():
            command: list[object] = ["-m", "surgzoo", "train", *arguments, "--data", data, "--out"]
            for seed in range(seeds):
                run = run_training(command, Path(temporary_directory, f"{name}-{seed}"), epochs, seed)
                print(f"| {name} | {seed} | {run.scores[-1]:.1f} | {run.seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
