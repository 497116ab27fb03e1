"""Draws the README's image from a model trained on `phantom`: `python scripts/readme_image.py RUN`."""

from pathlib import Path

import click
from PIL import Image

import surgzoo
from surgzoo.data.phantom import draw_scene
from surgzoo.imaging.fonts import draw_text
from surgzoo.imaging.visualization import draw_comparison

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "images" / "phantom.png"
UNSEEN_VIDEO = 1003  # outside the `phantom` dataset
TITLES = ("Frame", "Ground truth", "Prediction")
TILE_WIDTH = 256
TILE_HEIGHT = 192
TITLE_HEIGHT = 26


@click.command()
@click.argument("run")
def main(run: str) -> None:
    model = surgzoo.load(run)
    frame, ground_truth = draw_scene(UNSEEN_VIDEO, 0)
    masks = [ground_truth, model.predict(frame)]
    comparison = draw_comparison(frame, masks, model.config.classes, (TILE_WIDTH, TILE_HEIGHT))
    image = Image.new("RGB", (comparison.width, TITLE_HEIGHT + comparison.height))
    image.paste(comparison, (0, TITLE_HEIGHT))
    for column, title in enumerate(TITLES):
        draw_text(image, (column * TILE_WIDTH + 6, 2), title, 16)
    OUTPUT_PATH.parent.mkdir(exist_ok=True)
    image.save(OUTPUT_PATH, optimize=True)


if __name__ == "__main__":
    main()
