"""The coverage of 95% confidence intervals, on simulated videos of unequal lengths and difficulty.

python benchmarks/interval_coverage.py [--trials 2000]
"""

from collections import Counter

import click
import numpy as np

from surgzoo.classes import ClassTable
from surgzoo.evaluation.confidence_intervals import compute_estimates, sum_by_group
from surgzoo.evaluation.metrics import Column, compute_all_scores

TABLE = ClassTable.create_numbered(5)

# One value per class.
MEAN_AREAS = np.array([7000, 1800, 800, 150, 60])
RECALL_LOGITS = np.array([3, 1.8, 2, 0, -0.5])
PRESENCE_RATES = np.array([1, 1, 0.95, 0.8, 0.5])


def simulate_videos(random: np.random.Generator, video_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's video id, and its sums under two models with correlated errors; the second is better."""
    video_lengths = np.ceil(random.lognormal(1.8, 0.9, video_count)).astype(int)
    video_ids = np.repeat(np.arange(video_count), video_lengths)
    shape = (len(video_ids), len(TABLE))
    video_effects = random.normal(0, 0.7, (video_count, 1)) + random.normal(0, 0.4, (video_count, len(TABLE)))
    true_areas = MEAN_AREAS * random.lognormal(0, 0.5, shape)
    true_areas *= (random.random((video_count, len(TABLE))) < PRESENCE_RATES)[video_ids]
    sums = np.zeros((len(video_ids), 2, len(TABLE), len(Column)))
    for model_index, gain in enumerate((0, 0.2)):
        model_effects = video_effects + random.normal(0, 0.25, video_effects.shape)
        logits = RECALL_LOGITS + gain + model_effects[video_ids] + random.normal(0, 0.5, shape)
        true_positives = true_areas / (1 + np.exp(-logits))
        false_positives = (true_areas - true_positives + 0.02 * MEAN_AREAS) * random.lognormal(-0.3, 0.5, shape)
        counts = np.stack([true_positives, true_areas, true_positives + false_positives], -1)
        sums[:, model_index][..., [Column.TRUE_POSITIVES, Column.GROUND_TRUTH_PIXELS, Column.PREDICTED_PIXELS]] = counts
    return video_ids, sums


def compute_foreground_iou(sums: np.ndarray) -> np.ndarray:
    return compute_all_scores(sums, TABLE)["foreground_iou"]


def compute_bootstrap_interval(random: np.random.Generator, units: np.ndarray) -> np.ndarray:
    draws = random.multinomial(len(units), np.full(len(units), 1 / len(units)), 400)
    return np.percentile(compute_foreground_iou(np.tensordot(draws, units, 1)), [2.5, 97.5])


def measure_coverage(video_count: int, trial_count: int) -> dict[str, float]:
    """Return the fraction of trials in which each method's interval contains the true value."""
    random = np.random.default_rng(video_count)
    _, population_sums = simulate_videos(random, 20_000)
    first_score, second_score = compute_foreground_iou(population_sums.sum(0))
    covered_counts = Counter[str]()
    for _ in range(trial_count):
        video_ids, sums = simulate_videos(random, video_count)
        _, video_sums = sum_by_group(video_ids.tolist(), sums)
        first, second = (compute_estimates(video_sums[:, index], TABLE)["foreground_iou"] for index in (0, 1))
        for method, true_value, (low, high) in (
            ("surgzoo", first_score, first.compute_interval()),
            ("surgzoo, paired difference", second_score - first_score, (second - first).compute_interval()),
            ("bootstrap of videos", first_score, compute_bootstrap_interval(random, video_sums[:, 0])),
            ("bootstrap of frames", first_score, compute_bootstrap_interval(random, sums[:, 0])),
        ):
            covered_counts[method] += bool(low <= true_value <= high)
    return {method: count / trial_count for method, count in covered_counts.items()}


@click.command()
@click.option("--trials", default=2000)
def main(trials: int) -> None:
    for video_count in (5, 10, 40):
        cells = [f"{method} {fraction:.1%}" for method, fraction in measure_coverage(video_count, trials).items()]
        print(f"{video_count} videos: {', '.join(cells)}")


if __name__ == "__main__":
    main()
