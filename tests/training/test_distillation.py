"""`train(unlabelled=, teacher=)`."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import surgzoo
from support.builders import DEVICES, TINY_SETTINGS, create_scene, have_same_weights, save_image, write_dataset
from support.references import compute_reference_probabilities
from support.videos import write_video
from surgzoo import SurgzooError
from surgzoo.checkpoint.config import WeightSource
from surgzoo.data import Frame, open_dataset
from surgzoo.data.splits import Split, SplitMethod
from surgzoo.data.unlabelled import HeldOutIds, select_unlabelled_frames
from surgzoo.training.pseudo_labels import PseudoLabels, encode_probabilities
from surgzoo.training.repeat_factors import append_unlabelled_factors
from surgzoo.training.sampler import SampleKey
from surgzoo.training.teacher import Teacher
from surgzoo.training.unlabelled_files import extract_to_cache, list_unlabelled_files


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    """Twelve frames of two further videos, whose true masks are in `masks/`."""
    root = tmp_path_factory.mktemp("unlabelled")
    return write_dataset(root, videos=2, length=6, values=(0, 10, 20), name="video9{video}_{index:03}", seed=1)


def get_validation_video(run):
    return surgzoo.load_dataset(run.read_settings(resume=True).data, "val", split_method=run).videos[0]


@pytest.mark.parametrize("temperature", [1, 0.5])
def test_drawn_masks_have_the_teachers_probabilities(tmp_path, temperature):
    probabilities = np.broadcast_to(np.float32([0, 0.3, 0, 0.7])[:, None, None], (4, 100, 200)).copy()
    probabilities[:, :, 100:] = np.float32([0.9, 0, 0.1, 0])[:, None, None]
    np.save(tmp_path / "frame.npy", np.dstack([np.zeros((100, 200, 3), np.uint8), encode_probabilities(probabilities)]))
    pseudo_labels = PseudoLabels([tmp_path / "frame.npy"], temperature)
    first, repeated, second = (pseudo_labels.draw_sample(0, SampleKey(0, epoch, 0, 0))[..., 3] for epoch in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, second)
    frequencies = [(first[:, :100] == 1).mean(), (first[:, :100] == 255).mean()]
    frequencies += [(first[:, 100:] == 0).mean(), (first[:, 100:] == 2).mean()]
    expected = (torch.tensor([[0.3, 0.7], [0.9, 0.1]]).log() / temperature).softmax(1)
    assert frequencies == pytest.approx(expected.flatten().tolist(), abs=0.015)


def test_teachers_of_different_sizes_are_averaged_in_the_students_classes(run, frames, tmp_path):
    models = [surgzoo.load(run), surgzoo.load(run)]
    models[1].config = replace(models[1].config, size=(32, 32))
    models[1].save(tmp_path / "small")
    dataset = open_dataset(frames)
    dataset = dataset.apply_class_mapping(replace(dataset.listing.choice, ignore="class_10"))
    frame = create_scene(0)[0]
    teacher = Teacher([str(run.path), str(tmp_path / "small")], dataset, "cpu")
    (actual,) = teacher.predict_probabilities([frame], np.asarray, frame.shape[:2])
    expected = np.mean([compute_reference_probabilities(model, frame) for model in models], 0)
    np.testing.assert_allclose(actual, expected[[0, 2, 1]], atol=0.05)


@pytest.mark.parametrize(("unlabelled_count", "expected"), [(3, 10), (30, 10), (300, 100)])
def test_labelled_frames_are_repeated_up_to_their_fraction(unlabelled_count, expected):
    factors = append_unlabelled_factors(np.ones(10), unlabelled_count, 0.75)
    assert [factors[:10].sum(), factors[10:].sum()] == pytest.approx([expected, unlabelled_count])


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["albumentations", "torch"])
def test_student_learns_a_class_that_only_the_teacher_shows(run, frames, unlabelled, tmp_path, backend, device):
    data = shutil.copytree(frames, tmp_path / "data")
    validation_video = get_validation_video(run)
    for path in (data / "masks").iterdir():
        if not path.name.startswith(validation_video):
            mask = np.array(Image.open(path))
            save_image(np.where(mask == 20, np.uint8(255), mask), path)
    (data / "dataset.yaml").write_text("ignore: [255]\n")
    settings = TINY_SETTINGS | {"epochs": 8, "lr": 0.01, "split": run, "augment_with": backend, "device": device}
    student = surgzoo.train(data=data, out=tmp_path / "run", unlabelled=unlabelled, teacher=run, **settings)
    assert student.history[-1]["iou_class_20"] > 0.5


def test_student_inherits_the_teachers_videos_and_license(run, frames, unlabelled, model_directory, cli, tmp_path):
    teacher = surgzoo.load(model_directory)
    source = WeightSource("data", "Secret set", "cc-by-nc-4.0", "Its authors")
    teacher.config = replace(teacher.config, sources=(source,))
    teacher.save(tmp_path / "teacher")
    data = write_dataset(tmp_path / "data", values=(0, 10, 20), name="case{video}_{index:03}", seed=2)
    flags = ["--no-pretrained", "--epochs", 1, "--unlabelled", unlabelled, "--teacher", tmp_path / "teacher"]
    assert "on 12 unlabelled frames" in cli(
        "train", "unet_test_resnet", "--data", data, "--out", tmp_path / "run", *flags
    )

    card = (tmp_path / "run/model/README.md").read_text()
    for text in ("Secret set; license: cc-by-nc-4.0", "Its authors", "Teacher: unet", "12 frames of 2 videos"):
        assert text in card
    student = surgzoo.load(tmp_path / "run")
    student.config = student.config.sanitize_for_sharing()  # raises for a local path
    assert not student.config.provenance.teachers[0].trained
    for model in (tmp_path / "run", student):
        for seen_data in (frames, unlabelled):
            assert "data leakage inflates" in " ".join(surgzoo.evaluate(model, seen_data, split="all")["caveats"])


def test_frames_and_videos_of_the_validation_set_are_left_out(run, frames, unlabelled, cli, tmp_path):
    validation_video = get_validation_video(run)
    (tmp_path / "videos").mkdir()
    for number, name in enumerate((validation_video.upper(), "op7")):
        write_video(tmp_path / f"videos/{name}.mp4", [create_scene([5, number, index])[0] for index in range(30)])
    flags = ["--unlabelled", frames, "--unlabelled", tmp_path / "videos", "--set", "unlabelled_count=2"]
    flags += ["--teacher", run.path, "--no-pretrained", "--epochs", 1]
    output = cli("train", "unet_test_resnet", "--data", frames, "--out", tmp_path / "run", *flags)
    assert "on 17 unlabelled frames; left out: 1 validation or test video, 5 validation or test video frames" in output
    assert not any("leakage" in caveat for caveat in surgzoo.evaluate(tmp_path / "run", frames)["caveats"])


def test_frames_of_unlabelled_videos_are_named_as_in_a_labelled_batch(frames, tmp_path):
    (tmp_path / "videos/smith").mkdir(parents=True)
    write_video(tmp_path / "videos/smith/recording.mp4", [create_scene(index)[0] for index in range(9)])
    _, videos = list_unlabelled_files([str(tmp_path / "videos")], open_dataset(frames))
    (expected,) = surgzoo.extract_frames(tmp_path / "videos", tmp_path / "batch", count=1, format="jpg")["paths"]
    assert list(extract_to_cache(videos, 1).values()) == [expected.name] == ["smith_recording__frame000004.jpg"]


def test_renamed_video_is_recognized_by_one_near_duplicate(tmp_path):
    textures = [
        cv2.resize(np.random.default_rng(seed).integers(40, 256, (12, 16, 3), np.uint8), (64, 48)) for seed in range(5)
    ]
    write_dataset(tmp_path / "data", length=1)
    save_image(textures[0], tmp_path / "data/images/v1_000.png")
    dataset = open_dataset(tmp_path / "data")
    images = [textures[0][:, ::-1], *textures[1:4], np.zeros_like(textures[0])]
    names = ["a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg", "b/3.jpg"]
    paths = {save_image(image, tmp_path / name): name for image, name in zip(images, names, strict=True)}
    split = Split("", dataset.frames[:1], dataset.frames[1:], [], SplitMethod.VIDEO)
    result = select_unlabelled_frames(paths, dataset, split)
    assert [frame.local_path for frame in result.frames] == ["b/1.jpg", "b/2.jpg"]
    assert (result.held_out_count, result.blank_count) == (2, 1)


@pytest.mark.parametrize(
    ("video", "matches", "mismatches"),
    [
        ("video12", ["raw/Video_012", "video12_left/", "raw/12/"], ["video1", "video123", "raw/112"]),
        ("12", ["frames/12", "case12/", "12_left"], ["batch12/5", "120"]),
        ("patient2/seq8", ["patient2_seq8", "vocalfolds_seq8"], ["patient2/seq7"]),
    ],
)
def test_held_out_ids_match_other_spellings(video, matches, mismatches, tmp_path):
    ids = HeldOutIds(Split("", [], [Frame("", tmp_path, tmp_path, video=video)], [], SplitMethod.VIDEO))
    assert [name for name in matches + mismatches if ids.match_name(name)] == matches


@pytest.mark.slow
def test_interrupted_run_resumes_without_repeating_the_teacher(run, frames, unlabelled, tmp_path, monkeypatch):
    def interrupt(row):
        raise KeyboardInterrupt

    pool = shutil.copytree(unlabelled, tmp_path / "pool")
    settings = TINY_SETTINGS | {"data": frames, "epochs": 2, "unlabelled": pool, "teacher": run}
    expected = surgzoo.train(out=tmp_path / "expected", **settings)
    predicted_counts = []
    predict = Teacher.predict_probabilities
    monkeypatch.setattr(
        Teacher,
        "predict_probabilities",
        lambda teacher, items, *arguments: predicted_counts.append(len(items)) or predict(teacher, items, *arguments),
    )
    with pytest.raises(KeyboardInterrupt):
        surgzoo.train(out=tmp_path / "run", callbacks=[interrupt], **settings)
    resumed = surgzoo.train(out=tmp_path / "run", resume=True)
    assert have_same_weights(resumed / "last", expected / "last")
    assert predicted_counts == [0, 0]

    next((pool / "images").iterdir()).unlink()
    with pytest.raises(SurgzooError, match="unlabelled frames have changed"):
        surgzoo.train(out=tmp_path / "run", resume=True, epochs=3)


def test_frozen_student_caches_the_features_of_unlabelled_frames(run, frames, unlabelled, tmp_path):
    student = surgzoo.train(
        run, frames, out=tmp_path, unlabelled=unlabelled, teacher=run, freeze_encoder="always", epochs=1, device="cpu"
    )
    assert surgzoo.load(student).config.training.frames["pseudo-labelled"] == 12
    assert torch.equal(*(next(surgzoo.load(model).encoder.parameters()) for model in (run, student)))


def test_invalid_distillation_is_refused(run, frames, unlabelled, tmp_path):
    validation_frame = next((frames / "images").glob(f"{get_validation_video(run)}*"))
    binary_data = write_dataset(tmp_path / "binary", values=(0, 255), name="case{video}_{index}")
    other_fold = next(
        fold
        for fold in range(4)
        if surgzoo.load_dataset(frames, "val", fold=fold, folds=4).videos[0] != get_validation_video(run)
    )
    cases = [
        ({"teacher": None}, "needs `teacher=`"),
        ({"unlabelled": None}, "teacher.*no unlabelled frames"),
        ({"unlabelled": tmp_path / "missing"}, "does not exist"),
        ({"unlabelled": validation_frame}, "0 unlabelled frames; left out: 1 validation"),
        ({"unlabelled_count": 5}, "unlabelled has no video"),
        ({"data": binary_data}, "Fine-tune the teacher"),
        ({"fold": other_fold, "folds": 4}, "was trained on this run's validation or test set"),
    ]
    for overrides, message in cases:
        settings = TINY_SETTINGS | {"data": frames, "unlabelled": unlabelled, "teacher": run} | overrides
        with pytest.raises(SurgzooError, match=message):
            surgzoo.train(out=tmp_path / "run", **settings)
