"""Score against latency: runs the `leaderboard` study, then times each of its models on this machine.

python benchmarks/leaderboard.py DATA OUT [--seeds 1]

It writes OUT/leaderboard.md, and resumes where it was stopped.
"""

from pathlib import Path

import click

import surgzoo
from surgzoo.evaluation.metrics import format_interval, format_score
from surgzoo.studies.grid import read_study_config
from surgzoo.studies.plan import make_plan


@click.command()
@click.argument("data")
@click.argument("out", type=click.Path(resolve_path=True, path_type=Path))
@click.option("--seeds", default=1)
def main(data: str, out: Path, seeds: int) -> None:
    ranking = surgzoo.study("leaderboard", data, out=out, seeds=seeds)
    plan = make_plan(read_study_config("leaderboard", {}, data=data, seeds=seeds, folds=None), out)
    runs = {trial.setting_label: trial.directory for trial in plan.trials if trial.scores_path.exists()}
    lines = ["| Model | Foreground IoU | 95% CI | mIoU | Training, min | Latency, ms |", "|---" * 6 + "|"]
    for row in ranking["settings"]:
        timing = surgzoo.bench(runs[row["setting"]] / "last")
        scores = (
            format_score("iou", row["foreground_iou"]),
            format_interval("iou", row["interval"]),
            format_score("iou", row["mean_iou"]),
        )
        cells = f"`{timing['model']}`", *scores, f"{row['minutes']:.0f}", f"{timing['latency_ms']['median']:.0f}"
        lines.append(f"| {' | '.join(cells)} |")
    table = "\n".join([*lines, ""])
    (out / "leaderboard.md").write_text(table)
    print(table)
    if ranking["failures"]:
        raise click.ClickException("Some runs failed, and are missing from the table.")


if __name__ == "__main__":
    main()
