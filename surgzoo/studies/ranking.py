"""Aggregates a study's runs into a score for each setting, and its paired difference from the baseline."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import cast

import numpy as np

from surgzoo.evaluation.confidence_intervals import (
    CONFIDENCE_LEVEL,
    Estimate,
    ResamplingUnits,
    average_over_seeds,
    classify_difference,
    compute_estimates,
    format_interval_method,
)
from surgzoo.evaluation.input_names import format_input_name
from surgzoo.evaluation.metrics import MEAN_METRICS, compute_finite_mean, to_json_value
from surgzoo.studies.plan import StudyPlan, Trial
from surgzoo.studies.results import CLASS_METRICS, RunFailure, SettingResult, StudyResult
from surgzoo.studies.trial import TrialScores
from surgzoo.utils.files import read_json
from surgzoo.utils.text import format_count

RANKING_METRIC = "foreground_iou"


@dataclass
class _SeedScores:
    """The scores of one seed, pooled over its folds."""

    estimates: dict[str, Estimate]
    frame_keys: list[str]
    runs: list[TrialScores]


@dataclass
class _ScoredSetting:
    row: SettingResult
    estimate: Estimate  # of `RANKING_METRIC`
    frame_keys: tuple[str, ...]  # sorted
    validation_score: float


def rank_settings(plan: StudyPlan, failures: list[RunFailure]) -> StudyResult:
    """Rank the settings by the scores of their finished runs."""
    trials_by_label = defaultdict[str, list[Trial]](list)
    for trial in plan.trials:
        trials_by_label[trial.setting_label].append(trial)
    settings = {}
    for label, trials in trials_by_label.items():
        if setting := _select_best_choice(trials, plan):
            settings[label] = setting

    baseline_label = plan.config.baseline or next(iter(trials_by_label))
    comparison_count = 0
    if baseline_label in settings:
        comparison_count = _compare_with_baseline(list(settings.values()), settings[baseline_label])
    rows = [setting.row for setting in settings.values()]
    return {
        "title": plan.config.title,
        "baseline": baseline_label,
        "classes": plan.table.names,
        "settings": sorted(rows, key=lambda row: -(row["foreground_iou"] or 0)),
        "unranked": [label for label in trials_by_label if label not in settings],
        "method": _describe_method(plan, list(settings.values()), baseline_label, comparison_count),
        "failures": failures,
    }


def _select_best_choice(trials: list[Trial], plan: StudyPlan) -> _ScoredSetting | None:
    """Return one setting's scores under the `best_of` values with the highest validation score."""
    trials_by_choice = defaultdict[str, list[Trial]](list)
    for trial in trials:
        trials_by_choice[trial.choice].append(trial)
    scored_choices = (_score_choice(choice_trials, plan) for choice_trials in trials_by_choice.values())
    candidates = [candidate for candidate in scored_choices if candidate]
    if not candidates:
        return None
    best = max(candidates, key=lambda candidate: candidate.validation_score)
    if len(candidates) > 1 and best.row["split"] == "val":
        tuned_keys = ", ".join(plan.config.best_of)
        best.row["caveats"].append(f"This validation set was used to tune {tuned_keys}, so the score is biased upward.")
    return best


def _score_choice(trials: list[Trial], plan: StudyPlan) -> _ScoredSetting | None:
    """Average over the seeds whose folds have all finished. Return None if there is no such seed."""
    trials_by_seed = defaultdict[int, list[Trial]](list)
    for trial in trials:
        trials_by_seed[trial.seed].append(trial)
    seeds = [
        _pool_folds(fold_trials, plan)
        for fold_trials in trials_by_seed.values()
        if all(trial.scores_path.exists() for trial in fold_trials)
    ]
    if not seeds:
        return None

    runs = [run for seed in seeds for run in seed.runs]
    means = {key: average_over_seeds([seed.estimates[key] for seed in seeds]) for key in MEAN_METRICS}
    caveats = list(dict.fromkeys(caveat for run in runs for caveat in run["caveats"]))
    if len(runs) < len(trials):
        caveats.append(
            f"The score includes only {len(runs)} of {format_count(len(trials), 'run')}, so it may be biased upward."
        )
    row = {
        "setting": trials[0].setting_label,
        "choice": trials[0].choice,
        "split": runs[0]["split"],
        "runs": len(runs),
        **{key: to_json_value(estimate.value) for key, estimate in means.items()},
        "interval": means[RANKING_METRIC].compute_interval(0, 1),
        "by_seed": [to_json_value(seed.estimates[RANKING_METRIC].value) for seed in seeds],
        **{f"class_{metric}": _average_class_scores(seeds, metric) for metric in CLASS_METRICS},
        "parameters": runs[0]["parameters"],
        "minutes": fmean(run["seconds"] for run in runs) / 60,
        "caveats": caveats,
        "difference": None,
        "difference_interval": None,
        "verdict": "unpaired",
    }
    frame_keys = tuple(sorted(seeds[-1].frame_keys))
    validation_score = fmean(run["validation"] or 0 for run in runs)
    return _ScoredSetting(cast(SettingResult, row), means[RANKING_METRIC], frame_keys, validation_score)


def _average_class_scores(seeds: list[_SeedScores], metric: str) -> list[float | None]:
    scores = np.array([seed.estimates[metric].value for seed in seeds])
    return to_json_value(compute_finite_mean(scores, 0))


def _pool_folds(trials: list[Trial], plan: StudyPlan) -> _SeedScores:
    """Concatenate the out-of-fold frames of one seed, so that cross-validation evaluates each video once."""
    runs = [read_json(trial.scores_path) for trial in trials]
    # The per-frame lists are large, so they are removed from the runs, which are kept.
    frame_keys = [key for run in runs for key, *_ in run.pop("frames")]
    sums = np.concatenate([run.pop("sums") for run in runs])
    estimates = compute_estimates(_get_units(frame_keys, plan).sum_by_unit(sums), plan.table)
    return _SeedScores(estimates, frame_keys, runs)


def _get_units(frame_keys: list[str], plan: StudyPlan) -> ResamplingUnits:
    """Use the plan's video names, since runs that were evaluated at different times may have stored different ones."""
    return ResamplingUnits.from_frames([plan.frames_by_key[key] for key in frame_keys])


def _compare_with_baseline(settings: list[_ScoredSetting], baseline: _ScoredSetting) -> int:
    """Fill in the difference of each setting that has the baseline's frames. Return the number of comparisons."""
    baseline.row["verdict"] = "baseline"
    paired_settings = [
        setting for setting in settings if setting is not baseline and setting.frame_keys == baseline.frame_keys
    ]
    level = 1 - (1 - CONFIDENCE_LEVEL) / max(1, len(paired_settings))  # Bonferroni correction
    for setting in paired_settings:
        difference = setting.estimate - baseline.estimate
        interval = difference.compute_interval(-1, 1, level)
        setting.row["difference"] = to_json_value(difference.value)
        setting.row["difference_interval"] = interval
        setting.row["verdict"] = classify_difference(RANKING_METRIC, interval)
    return len(paired_settings)


def _describe_method(
    plan: StudyPlan, settings: list[_ScoredSetting], baseline_label: str, comparison_count: int
) -> list[str]:
    """Return the sentences that accompany the ranking in every format."""
    if not settings:
        return []
    config = plan.config
    seed_count = len(config.seed_list)
    is_test_set = settings[0].row["split"] == "test"
    conditions = ["test set, best checkpoint" if is_test_set else "validation set, last checkpoint"]
    if config.folds:
        conditions.append(f"pooled over {config.folds}-fold cross-validation")
    conditions.append(format_count(seed_count, "seed"))
    lines = [
        f"Dataset: {format_input_name(str(config.data))} ({', '.join(conditions)}).",
        "Scores are in percent, and HD95 is in pixels.",
    ]
    if len({setting.frame_keys for setting in settings}) > 1:
        lines.append("The settings were evaluated on different frames, so their order is not a valid ranking.")

    units = _get_units(list(settings[0].frame_keys), plan)
    if units.insufficiency_note:
        return [*lines, units.insufficiency_note]
    if seed_count > 1:
        coverage = "It includes the variance between seeds."
    else:
        coverage = "It excludes the variance between seeds and between training sets."
    lines.append(f"{format_interval_method(units.kind, units.count)} {coverage}")
    correction = f", with Bonferroni correction for {comparison_count} comparisons" if comparison_count > 1 else ""
    lines.append(f"Differences from the baseline {baseline_label!r} are paired by {units.kind}{correction}.")
    return lines
