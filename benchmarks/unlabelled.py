"""The peak memory of a distillation on 1,000 and 10,000 unlabelled frames: `python benchmarks/unlabelled.py`.

The networks are tiny, so that the frames dominate. Held in memory, 10,000 would take 350 MiB.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from commands import measure_command
from formats_masks import generate_samples, save_image

import surgzoo

FRAME_COUNTS = (1_000, 10_000)
TRAINING_ARGUMENTS = (
    *("train", "segformer_test_resnet", "--no-pretrained", "--data", "phantom", "--size", "64x96", "--epochs", 1),
    *("--batch-size", 32, "--set", "decoder_args.width=8"),
)


def main() -> None:
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        measure_command([*TRAINING_ARGUMENTS, "--out", "teacher"], directory)
        for count in FRAME_COUNTS:
            for sample in generate_samples(count):
                save_image(sample.image, directory / f"frames{count}" / f"pool{sample.video}_{sample.frame_index}.png")
            options = ["--unlabelled", f"frames{count}", "--teacher", "teacher", "--out", f"run{count}"]
            usage = measure_command([*TRAINING_ARGUMENTS, *options], directory)
            record = surgzoo.load(directory / f"run{count}").config.training
            assert record
            print(
                f"{record.frames['pseudo-labelled']:,} frames: {usage.megabytes:.0f} MB, {usage.cpu_seconds:.0f} CPU s"
            )


if __name__ == "__main__":
    main()
