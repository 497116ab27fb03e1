"""Renders a study's ranking as Markdown, LaTeX and CSV. Each format escapes user-supplied text."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surgzoo.data.sources import DataSources, list_sources
from surgzoo.evaluation.input_names import shorten_paths
from surgzoo.evaluation.metrics import MEAN_METRICS, format_interval, format_score
from surgzoo.evaluation.tables import INTERVAL_LABEL, Table
from surgzoo.studies.results import CLASS_METRICS, SettingResult, StudyResult
from surgzoo.utils.text import escape_markdown

_SECONDARY_METRICS = {"mean_iou": "mIoU", "foreground_dice": "Dice", "foreground_nsd": "NSD", "foreground_hd95": "HD95"}

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)

_CSV_KEYS = ("setting", "choice", "runs", *MEAN_METRICS, "difference", "verdict", "parameters", "minutes")
_CSV_INTERVAL_COLUMNS = ("low", "high", "difference_low", "difference_high")
_EMPTY_INTERVAL = ("", "")
_SPREADSHEET_FORMULA = re.compile(r"\s*[-+=@]")


def build_ranking_table(result: StudyResult, *, brief: bool = False) -> Table:
    """Tabulate the settings. With `brief`, foreground IoU is the only metric."""
    secondary_metrics = {} if brief else _SECONDARY_METRICS
    note_numbers = _number_caveats(result)
    header = ["Setting", "Foreground IoU", INTERVAL_LABEL, "Difference", INTERVAL_LABEL, "Verdict"]
    table = [[*header, *secondary_metrics.values()]]
    for row in result["settings"]:
        label = format_label(row)
        if row["caveats"]:
            label += f" (note {', '.join(str(note_numbers[caveat]) for caveat in row['caveats'])})"
        scores: Mapping[str, Any] = row
        cells = [
            label,
            format_score("iou", row["foreground_iou"]),
            format_interval("iou", row["interval"]),
            format_score("iou", row["difference"], "+"),
            format_interval("iou", row["difference_interval"], "+"),
            row["verdict"],
            *(format_score(key, scores[key]) for key in secondary_metrics),
        ]
        table.append(cells)
    return table


def format_label(row: SettingResult) -> str:
    """Return the setting and its selected `best_of` values, on one line."""
    label = ", ".join(filter(None, (row["setting"], row["choice"])))
    return " ".join(label.split())


def format_notes(result: StudyResult) -> list[str]:
    """Return the method, the numbered caveats and the unranked settings."""
    return [
        *result["method"],
        *(f"Note {number}: {caveat}" for caveat, number in _number_caveats(result).items()),
        *(f"{label} is not ranked, since none of its seeds finished." for label in result["unranked"]),
    ]


def render_markdown(result: StudyResult, output_directory: Path, data: DataSources) -> str:
    """Return the table and the notes. Paths in `output_directory` and `data` lose their parent directories."""
    header, *rows = ([escape_markdown(label), *cells] for label, *cells in build_ranking_table(result))
    alignment = ["---", *("--:" for _ in header[1:])]
    table_lines = [f"| {' | '.join(row)} |" for row in (header, alignment, *rows)]
    notes = [f"Study directory: {output_directory.name}", *format_notes(result)]
    paths = [output_directory, *list_sources(data)]
    for failure in result["failures"]:
        notes.append(f"Failed: {failure['run']}. {shorten_paths(failure['error'], paths)}")
    note_lines = [f"- {escape_markdown(note)}" for note in notes]
    return "\n".join([f"# {escape_markdown(result['title'])}", "", *table_lines, "", *note_lines, ""])


def render_latex(result: StudyResult) -> str:
    table = build_ranking_table(result)
    header, *rows = map(_format_latex_row, table)
    caption = " ".join([f"{result['title']}.", *format_notes(result)])
    caption = " ".join(caption.split()).translate(_LATEX_ESCAPES)
    alignment = "l" + "r" * (len(table[0]) - 1)
    lines = [
        r"\begin{table*}",
        r"\centering\footnotesize",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def render_csv(result: StudyResult) -> str:
    """Return the scores as unrounded fractions, for further analysis."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    class_columns = [f"{metric}_{name}" for metric in CLASS_METRICS for name in result["classes"]]
    writer.writerow([*_CSV_KEYS, *_CSV_INTERVAL_COLUMNS, *class_columns, "caveats"])
    for row in result["settings"]:
        values: Mapping[str, Any] = row
        cells = [
            *(values[key] for key in _CSV_KEYS),
            *(row["interval"] or _EMPTY_INTERVAL),
            *(row["difference_interval"] or _EMPTY_INTERVAL),
            *(score for metric in CLASS_METRICS for score in values[f"class_{metric}"]),
            " ".join(row["caveats"]),
        ]
        writer.writerow(map(_escape_formula, cells))
    return buffer.getvalue()


def _format_latex_row(cells: list[str]) -> str:
    return " & ".join(f"{{{cell.translate(_LATEX_ESCAPES)}}}" for cell in cells) + r" \\"


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would execute as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _SPREADSHEET_FORMULA.match(cell) else cell


def _number_caveats(result: StudyResult) -> dict[str, int]:
    caveats = dict.fromkeys(caveat for row in result["settings"] for caveat in row["caveats"])
    return {caveat: number for number, caveat in enumerate(caveats, 1)}
