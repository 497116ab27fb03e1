"""The generated text and metadata of a model card."""

import re
from dataclasses import replace

import pytest
import timm
import torch
from huggingface_hub import ModelCard
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import surgzoo
from support.builders import TINY_SETTINGS, create_trained_model, write_dataset
from surgzoo.checkpoint.config import PluginReference, WeightSource
from surgzoo.checkpoint.model_card import render_model_card
from surgzoo.checkpoint.provenance import SELECTION_BIAS_CAVEAT, UNKNOWN_VIDEOS_CAVEAT
from surgzoo.classes import Class, ClassTable

MARKUP = [
    "<img src=x>",
    "![a](http://x.test)",
    "a|b",
    "*a* _b_ `c`",
    "a\n---\n# b",
    "&amp;",
    "www.x.test",
    "1. a@x.org",
    "{{ 1 + 1 }}",
]
FRAGMENTS = [*MARKUP, *"\\!#-+:'\"{}[]~é", " ", "null", "$name"]
USER_TEXTS = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=4).map("".join)


@pytest.fixture(scope="module")
def config(run):
    return surgzoo.load(run).config


def read_card(directory):
    return ModelCard((directory / "README.md").read_text())


def render_card(config):
    return ModelCard(render_model_card(config, trained=True).decode())


def test_card_scores_match_evaluate(run, frames):
    card = read_card(run / "model")
    scores = surgzoo.evaluate(run, frames)
    expected = {
        "Foreground IoU": scores["foreground_iou"],
        "mIoU": scores["mean_iou"],
        "Mean Dice": scores["mean_dice"],
    }
    expected |= {f"IoU of {entry['name']}": entry["iou"] for entry in scores["classes"]}
    metrics = {result.metric_name: result.metric_value for result in card.data.eval_results}
    assert metrics == pytest.approx(expected, abs=1e-3)
    assert all(SELECTION_BIAS_CAVEAT in result.dataset_name for result in card.data.eval_results)
    for entry in scores["classes"]:
        cells = re.search(rf"\| {entry['name']} \| \S+ \| (\S+) \| (\S+) \|", card.text).groups()
        assert list(map(float, cells)) == pytest.approx([entry["iou"], entry["dice"]], abs=2e-3)


@pytest.mark.parametrize(
    "text",
    [
        "not a medical device",
        "- Decoder: unet, with widths=\\[8, 8, 8, 8\\]\n",
        "Split: by video",
        "Training: 15 frames of 3 videos",
        "lr 0.01",
        "to 64x64",
        "Ronneberger",
        SELECTION_BIAS_CAVEAT,
    ],
)
def test_card_describes_the_run(run, text):
    assert text in read_card(run / "model").text


def test_card_names_the_required_plugins(config):
    plugins = (PluginReference("decoder", "first", "lab-plugins"), PluginReference("head", "second", None))
    text = render_card(replace(config, plugins=plugins)).text
    assert "- Loading requires the decoder plugin first, from the package lab-plugins.\n" in text
    assert "- Loading requires the head plugin second, which is not part of any package.\n" in text


def test_license_is_unknown_for_a_dataset_without_one(run):
    assert read_card(run / "model").data.license == "unknown"


@pytest.mark.slow
def test_license_combines_the_encoder_and_every_dataset(tmp_path, monkeypatch):
    create_model = timm.create_model
    overrides = {"pretrained": False, "pretrained_cfg_overlay": {"license": "cc-by-nc-4.0"}}
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create_model(name, **options | overrides))

    def train_on_dataset(name, license_id, class_count, **settings):
        data = write_dataset(tmp_path / name, values=range(class_count))
        (data / "dataset.yaml").write_text(f"name: {name}\nlicense: {license_id}\ncredit: The {name} lab")
        return surgzoo.train(data=data, out=tmp_path / f"{name}-run", **TINY_SETTINGS | settings)

    run = train_on_dataset("scratch", "mit", 3)
    assert read_card(run / "model").data.license == "mit"
    run = train_on_dataset("first", "cc-by-4.0", 3, pretrained=True)
    assert read_card(run / "model").data.license == "cc-by-nc-4.0"
    run = train_on_dataset("second", "cc-by-nc-sa-4.0", 3, model=run)
    run = train_on_dataset("third", "mit", 2, model=run)

    card = read_card(run / "model")
    assert card.data.license == "cc-by-nc-sa-4.0"
    assert re.findall(r"- [\w ]+: (\S+); license", card.text) == ["test_resnet.r160_in1k", "first", "second", "third"]
    assert "The first lab" in card.text
    assert card.data.base_model == "timm/test_resnet.r160_in1k"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (WeightSource("encoder", "resnet18.a1_in1k"), "timm/resnet18.a1_in1k"),
        (WeightSource("encoder", "fastvit_mci0.apple_mclip"), "apple/mobileclip_s0_timm"),
        (WeightSource("encoder", "resnet18.no_such_tag"), None),
        (WeightSource("encoder", "plugin_encoder"), None),
        (WeightSource("encoder"), None),
        (WeightSource("data", "resnet18.a1_in1k"), None),
    ],
)
def test_base_model_is_the_hub_id_of_the_encoder_weights(config, source, expected):
    assert render_card(replace(config, training=None, sources=(source,))).data.base_model == expected


@pytest.mark.slow
def test_modified_weights_are_saved_without_scores(run, frames, tmp_path):
    model = surgzoo.load(run)
    model.half().float().save(tmp_path)
    assert read_card(tmp_path).data.eval_results

    with torch.no_grad():
        model.head.classifier.bias += 0.1
    model.save(tmp_path)
    assert not read_card(tmp_path).data.eval_results
    assert "not on record; license: unknown" in read_card(tmp_path).text
    assert UNKNOWN_VIDEOS_CAVEAT in surgzoo.evaluate(model, frames)["caveats"]

    create_trained_model().save(tmp_path / "other")
    assert read_card(tmp_path / "other").data.license == "unknown"


@given(USER_TEXTS)
@example(" ".join(MARKUP))
def test_user_text_is_escaped(config, user_text):
    def render_with_text(text):
        record = replace(config.training, dataset=text, credit=text, license=text, split=text, caveats=(text,))
        table = ClassTable(tuple(map(Class, ("background", "b", text))))
        return render_card(replace(config, training=record, class_table=table, head_args={text: text}))

    def parse_tokens(card):
        blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(card.text)
        return [token for block in blocks for token in (block, *(block.children or ()))]

    user_text = user_text if user_text.strip() else "x"
    expected_text = " ".join(user_text.split())
    card = render_with_text(user_text)
    tokens = parse_tokens(card)
    plain_tokens = parse_tokens(render_with_text("x"))
    assert not re.search(r"www\.|http:|\w@", card.text), "a renderer would turn this into a link"
    assert [token.type for token in tokens] == [token.type for token in plain_tokens]
    # It is the entire text of the class name, the caveat and the citation.
    assert sum(token.type == "text" and token.content == expected_text for token in tokens) == 3
    assert card.data.eval_results[-1].metric_name == f"IoU of {expected_text}"
