"""Plots the table "Few labels" in docs/results.md: `python scripts/labels_plot.py`."""

import re
import statistics
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| (\d+) \| `(few_shot|unet_resnet18)`[^|]*\| ([\d., ]+) \|", re.MULTILINE)
STYLES = {"few_shot": "o-", "unet_resnet18": "s--"}


def main() -> None:
    section = (DOCS / "results.md").read_text(encoding="utf-8").partition("## Few labels")[2].partition("\n## ")[0]
    rows = ROW.findall(section)
    figure = Figure(figsize=(6, 3.4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for model, style in STYLES.items():
        label_counts = [int(count) for count, name, _ in rows if name == model]
        scores = [statistics.mean(map(float, seeds.split(","))) for _, name, seeds in rows if name == model]
        axes.plot(label_counts, scores, style, label=model)
    ticks = sorted({int(count) for count, _, _ in rows})
    axes.set(xscale="log", xlabel="Labelled frames", ylabel="mIoU (%)", title="Endoscapes, 10 validation videos")
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(DOCS / "images" / "labels.png")


if __name__ == "__main__":
    main()
