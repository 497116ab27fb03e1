"""Options that are unknown, invalid or without effect raise an error."""

import pytest

import surgzoo
from surgzoo.errors import ConfigError


@pytest.mark.parametrize(
    ("function_name", "argument_count", "keyword", "suggestion"),
    [
        ("predict", 3, "tta", "flip"),
        ("stream", 2, "smoth", "smooth"),
        ("explain", 3, "class", "classes"),
        ("export", 1, "output", "out"),
        ("bench", 1, "budgt", "budget"),
    ],
)
def test_unknown_keyword_gets_a_suggestion(function_name, argument_count, keyword, suggestion):
    arguments = ["unused"] * argument_count
    with pytest.raises(ConfigError, match=f"Did you mean '{suggestion}'"):
        getattr(surgzoo, function_name)(*arguments, **{keyword: 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smooth": -1}, "smooth: expected"),
        ({"tile": "8x8"}, "tile.*expected"),
        ({"precision": "fp8"}, "Unknown precision"),
        ({"smooth": 0.1, "tile": "48x64"}, "mutually exclusive"),
    ],
)
def test_stream_rejects_invalid_options(options, message):
    with pytest.raises(ConfigError, match=message):
        surgzoo.stream("unused", [], **options)


@pytest.mark.parametrize(("name", "value"), [("smooth", 0.1), ("preview", True)])
def test_predict_rejects_a_video_option_for_images(frames, tmp_path, name, value):
    with pytest.raises(ConfigError, match=f"`{name}=` applies to videos"):
        surgzoo.predict("unused", frames / "images", tmp_path, **{name: value})


def test_predict_rejects_empty_inputs(tmp_path):
    with pytest.raises(ConfigError, match="inputs is empty"):
        surgzoo.predict("unused", [], tmp_path)
