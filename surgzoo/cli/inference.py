"""`predict`, `explain`, `export` and `bench`."""

import signal
from itertools import takewhile
from typing import Any

import click

import surgzoo
from surgzoo.cli.commands import Command
from surgzoo.cli.options import device_option, drop_none_values, flip_option
from surgzoo.utils.text import format_count

_PRECISIONS = click.Choice(["auto", "fp32", "bf16", "fp16"])


@click.command(cls=Command, short_help="Run inference on images, videos or live streams.")
@click.argument("first_model", metavar="MODEL...")
@click.argument("arguments", metavar="INPUT...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="The output directory. Without it, a live source is not recorded.")
@click.option("--format", metavar="NAME", help="Write frames and pre-labels: cvat, coco, labelme or label_studio.")
@click.option("--masks", is_flag=True, help="Also save the mask of every frame of a video.")
@click.option("--probabilities", is_flag=True, help="Also save the class probabilities of every frame, as .npy files.")
@click.option("--preview", is_flag=True, help="Show a video or a live source in a browser on this machine.")
@click.option("--smooth", type=float, metavar="SECONDS", help="Temporal smoothing of a video's masks: the half-life.")
@click.option("--tile", metavar="HxW", help="Sliding-window inference: cut large frames into overlapping tiles.")
@click.option("--precision", type=_PRECISIONS, help="Mixed precision. Default: fp32 for images, else the fastest.")
@flip_option
@device_option
def predict(first_model: str, arguments: tuple[str, ...], **options: Any) -> None:
    """Run inference on each INPUT: an image, a video, a directory, `phantom`, camera:0, or a stream's URL.

    MODEL is a name from `surgzoo list weights`, a run, a model directory, hf-hub:ORG/NAME or an .onnx file.
    Several models are an ensemble, which averages their probabilities.
    """
    from surgzoo.inference.inputs import is_model

    other_models = list(takewhile(is_model, arguments))
    inputs = arguments[len(other_models) :]
    if not inputs:
        raise click.UsageError("Every argument is a model. Add an INPUT after them.")
    # SIGTERM raises KeyboardInterrupt, so that the output video is finalized.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        paths = surgzoo.predict([first_model, *other_models], inputs, **drop_none_values(options))
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    video_count = sum(path.suffix == ".mp4" for path in paths)
    counts = {"frame": len(paths) - video_count, "video": video_count}
    summary = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
    if summary:
        click.echo(f"Predicted {summary} into {options['out']}")


@click.command(cls=Command, short_help="Draw Grad-CAM heatmaps.")
@click.argument("model")
@click.argument("image")
@click.option("--out", metavar="DIR", required=True, help="The output directory.")
@click.option("--class", "classes", metavar="NAME", multiple=True, help="Default: each predicted class.")
@device_option
def explain(**options: Any) -> None:
    """Draw Grad-CAM heatmaps of IMAGE, for each class and each stage of MODEL's decoder."""
    for path in surgzoo.explain(**options):
        click.echo(f"Wrote {path}")


@click.command(cls=Command, short_help="Export a model to ONNX.")
@click.argument("model")
@click.option("--out", metavar="FILE.onnx", required=True, help="The output file.")
@click.option("--probabilities", is_flag=True, help="Add a second output with the class probabilities.")
def export(model: str, out: str, probabilities: bool) -> None:
    """Export MODEL to ONNX, from uint8 RGB frames of any size to masks, and verify it against torch."""
    result = surgzoo.export(model, out, probabilities=probabilities)
    for check in result["checks"]:
        frame_count, height, width = check["shape"][:3]
        frames = format_count(frame_count, "frame")
        click.echo(f"On {frames} of {height}x{width}, {check['agreement']:.2%} of pixels equal torch's.")
    click.echo(f"Wrote {result['path']} ({result['path'].stat().st_size / 2**20:,.1f} MB)")


@click.command(cls=Command, short_help="Measure latency and throughput (FPS).")
@click.argument("model")
@click.option("--budget", type=float, metavar="MS", help="The budget for the p95 latency. Default: 40.")
@click.option("--frame", metavar="HxW", help="The size of the synthetic frames. Default: 1080x1920.")
@click.option("--image", metavar="FILE", help="A real frame to time instead.")
@click.option("--frames", type=int, help="The number of frames. Default: 200, or fewer if they take over 10 s.")
@click.option("--size", metavar="HxW", help="The input size of a model given by name. Default: 512x512.")
@click.option("--num-classes", type=int, help="Output channels of a model given by name. Default: 1.")
@click.option("--precision", type=_PRECISIONS, help="Mixed precision. Default: the fastest, as for a video.")
@click.option("--json", metavar="FILE", help="Also write the results to this file.")
@device_option
def bench(**options: Any) -> None:
    """Measure the latency and throughput (FPS) of MODEL: a name, a trained model or an .onnx file."""
    from surgzoo.utils.console import format_table

    result = surgzoo.bench(**drop_none_values(options))
    click.echo("{model} at {size[0]}x{size[1]}, on {frames} frames of {frame[0]}x{frame[1]}".format(**result))
    click.echo("{device}, {precision}, {threads} threads\n".format(**result))

    latencies = {**result["stages_ms"], "frame to mask": result["latency_ms"]}
    rows = [[stage, f"{latency['median']:.1f}", f"{latency['p95']:.1f}"] for stage, latency in latencies.items()]
    click.echo("\n".join(format_table([["latency (ms)", "median", "p95"], *rows])))
    click.echo("\nBatched throughput: {frames_per_second:.1f} FPS. First frame: {first_ms:.0f} ms.".format(**result))

    peak_megabytes = {"in total": result["peak_memory_mb"], "on the GPU": result["peak_gpu_memory_mb"]}
    peaks = [f"{megabytes:,.0f} MB {location}" for location, megabytes in peak_megabytes.items() if megabytes]
    click.echo(f"Peak memory: {', '.join(peaks) or 'unknown'}")
    if not result["trained"]:
        click.echo("The weights are untrained. Upsampling time depends on the mask, so also time a trained model.")

    is_within_budget = result["within_budget"]
    verdict = f"The p95 latency {'meets' if is_within_budget else 'exceeds'} the budget of {result['budget_ms']:g} ms."
    click.secho(verdict, fg="green" if is_within_budget else "red", bold=True)
