"""Formats a `DataReport` for the terminal."""

from collections.abc import Iterator, Sequence

from surgzoo.data.report import DataReport, SplitSummary
from surgzoo.utils.text import format_count

_MAX_PRINTED_WARNINGS = 20


def format_report(report: DataReport, data: object) -> Iterator[str]:
    """Yield the lines of the terminal report, which omits `problems`. `data` is shown for a dataset without a name."""
    warnings = report["warnings"]
    if not report["frames"]:
        yield from (f"Warning  {warning}" for warning in warnings)
        return

    properties = [f"{report['name'] or data}, read as {report['format']}"]
    if report["synthetic"]:
        properties.append("synthetic")
    if report["task"]:
        properties.append(f"task {report['task']} (of {_format_items(report['tasks'], max_count=12)})")
    if report["license"]:
        properties.append(f"license {report['license']}")
    sizes = [f"{size['height']}x{size['width']}" for size in report["sizes"]]

    yield f"Data     {'; '.join(properties)}"
    yield f"Frames   {_format_frame_counts(report)}; {_format_items(sizes)} (height x width)"
    yield f"Split    {report['split'] or 'not possible'}"
    for name, summary in report["splits"].items():
        yield f"  {name:<6} {_format_frame_counts(summary)}"
    yield from _format_class_table(report)
    for note in report["notes"]:
        yield f"Note     {note}"
    for warning in warnings[:_MAX_PRINTED_WARNINGS]:
        yield f"Warning  {warning}"
    if len(warnings) > _MAX_PRINTED_WARNINGS:
        yield f"Warning  ... and {len(warnings) - _MAX_PRINTED_WARNINGS:,} more"


def _format_class_table(report: DataReport) -> Iterator[str]:
    classes = report["classes"]
    ignored_count = report["ignored_pixels"]
    total_count = sum(entry["pixels"] for entry in classes) + ignored_count
    values_heading = "mask values" if classes[0]["values"] else ""
    rows = [["Classes", "pixels", "frames", *report["splits"], values_heading]]
    for class_id, entry in enumerate(classes):
        percentage = f"{entry['pixels'] / total_count:.2%}"
        frame_counts = [f"{count:,}" for count in (entry["frames"], *entry["frames_by_split"].values())]
        rows.append([f"  {class_id} {entry['name']}", percentage, *frame_counts, _format_items(entry["values"])])
    if ignored_count:
        percentage = f"{ignored_count / total_count:.2%}"
        empty_cells = [""] * (1 + len(report["splits"]))
        rows.append(["  ignored", percentage, *empty_cells, _format_items(report["ignored_values"])])

    name_width, *number_widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *numbers, values in rows:
        yield "  ".join([name.ljust(name_width), *map(str.rjust, numbers, number_widths), values]).rstrip()


def _format_frame_counts(summary: SplitSummary | DataReport) -> str:
    """Return text such as "20 frames of 4 videos (a, b, c, d) of 2 patients"."""
    phrases = [format_count(summary["frames"], "frame")]
    if summary["videos"]:
        phrases.append(f"{format_count(summary['videos'], 'video')} ({_format_items(summary['video_names'])})")
    else:
        phrases.append("unknown videos")
    if summary["patients"] not in (0, summary["videos"]):
        phrases.append(format_count(summary["patients"], "patient"))
    return " of ".join(phrases)


def _format_items(items: Sequence[object], max_count: int = 4) -> str:
    text = ", ".join(map(str, items[:max_count]))
    return f"{text}, ..." if len(items) > max_count else text
