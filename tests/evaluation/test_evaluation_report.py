import shutil

import numpy as np
import pytest
from PIL import Image

import surgzoo
from support.builders import save_image, write_dataset
from surgzoo.checkpoint.provenance import UNKNOWN_TRAINING_CAVEAT
from surgzoo.evaluation.input_names import format_input_name, shorten_paths

MARKUP_NAME = "<img src=missing.png onerror=alert(1)>$mark{{ 1 }}"


@pytest.fixture
def data(tmp_path):
    """A dataset with markup in its file names, class names and credit."""
    root = write_dataset(tmp_path / "data", 5, 2, name='"><b>v{video}/{index}')
    manifest = f"classes: [background, '{MARKUP_NAME}', tool]\ncredit: '</ul><script>x()</script>'"
    (root / "dataset.yaml").write_text(manifest)
    return root


@pytest.fixture
def predictions(data, tmp_path):
    directory = tmp_path / "predictions"
    for shift, path in enumerate(sorted(data.glob("masks/*/*"))):
        save_image(np.roll(np.array(Image.open(path)), shift, 1), directory / path.relative_to(data / "masks"))
    return directory


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_report_renders_in_a_browser_without_requests_or_injected_elements(data, predictions, tmp_path):
    from playwright.sync_api import sync_playwright

    report_path = tmp_path / "report.html"
    result = surgzoo.evaluate(predictions, data, report=report_path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.set_viewport_size({"width": 420, "height": 800})
        page.goto(report_path.as_uri())
        assert [url for url in requested_urls if not url.startswith("data:")] == [report_path.as_uri()]
        assert page.locator("script, img:not(figure > img), b").count() == 0
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [1440] * 8
        assert page.evaluate("document.documentElement.scrollWidth") == 420

        rows = [row.split("\t") for row in page.locator("#scores tr").all_inner_texts()]
        lower_bound, upper_bound = (100 * bound for bound in result["intervals"]["foreground_iou"])
        expected_cells = [f"{100 * result['foreground_iou']:.1f}", f"{lower_bound:.1f} to {upper_bound:.1f}"]
        assert rows[1][:3] == ["foreground", *expected_cells]
        assert rows[4][0].strip() == MARKUP_NAME
        precision_cells = page.locator("#precision tr").last.inner_text().split("\t")
        assert precision_cells[1::2] == [f"{100 * result['classes'][2][key]:.1f}" for key in ("precision", "recall")]
        captions = page.locator("figcaption").all_inner_texts()
        assert '"><b>v4/1.png' in captions[0]
        assert "v0/0.png: foreground IoU 100.0" in captions[4]
        assert page.locator(".matrix td").count() == 9
        assert UNKNOWN_TRAINING_CAVEAT in page.locator(".caveats").inner_text()


def test_report_escapes_markup_and_overwrites_only_itself(data, predictions, tmp_path, cli):
    report_path = tmp_path / "report.html"
    surgzoo.evaluate(predictions, data, report=report_path)
    html = report_path.read_text(encoding="utf-8")
    assert not any(markup in html for markup in ("<script>", "<b>", "<img src"))
    cli("evaluate", predictions, "--data", data, "--report", report_path)
    cli("evaluate", predictions, "--data", data, "--report", data / "dataset.yaml", fails=True)


def test_report_names_run_and_dataset_without_absolute_paths(run, frames, tmp_path):
    surgzoo.evaluate(run / "last", frames, report=tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"(checkpoint: {run.path.name}/last, dataset: {frames.name}, split: val)</h1>" in html
    assert str(frames.parent) not in html


def test_format_input_name_keeps_addresses_and_shortens_paths(frames, monkeypatch):
    for name in ("phantom", "hf-hub:org/name", "hf://datasets/org/name"):
        assert format_input_name(name) == name
    monkeypatch.chdir(frames / "images")
    assert format_input_name("..") == frames.name
    assert format_input_name(frames / "dataset.yaml") == f"{frames.name}/dataset.yaml"


def test_shorten_paths_replaces_nested_directories(tmp_path):
    text = f"See {tmp_path}/out/run.log and {tmp_path}/mask.png"
    expected = f"See out/run.log and {tmp_path.name}/mask.png"
    assert shorten_paths(text, [tmp_path, tmp_path / "out", "/"]) == expected
