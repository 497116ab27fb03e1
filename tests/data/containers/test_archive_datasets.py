"""Archives, and directories of archives, as the dataset."""

import shutil

import pytest
import yaml

import surgzoo
from support.archives import Symlink, read_members, summarize_dataset, write_archive
from support.builders import TINY_SETTINGS, create_scene, save_image, write_dataset
from surgzoo import check_data
from surgzoo.data import open_dataset
from surgzoo.errors import ConfigError, DatasetError


@pytest.fixture(autouse=True)
def _use_misleading_cache_path(tmp_path, monkeypatch):
    monkeypatch.setenv("SURGZOO_CACHE", str(tmp_path / "cache" / "test" / "video7"))


@pytest.fixture
def directory(tmp_path):
    """A dataset with a predefined split."""
    write_dataset(tmp_path / "source" / "train", name="case{video}_{index}")
    write_dataset(tmp_path / "source" / "val", videos=1, name="case5_{index}", seed=1)
    return tmp_path / "source"


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("a.zip", ""),
        ("test.ZIP", "export/"),
        ("video3.zip", "video3/"),
        ("a.tar", "./"),
        ("a.tar.gz", "/home/user/my_test_data/"),
        ("a.tar.bz2", "a/"),
        ("a.tar.xz", ""),
    ],
)
def test_archive_equals_its_directory(directory, tmp_path, name, prefix):
    members = read_members(directory, prefix) | {"__MACOSX/train/images/._a.png": b"", ".DS_Store": b""}
    assert summarize_dataset(write_archive(tmp_path / name, members)) == summarize_dataset(directory)


@pytest.mark.parametrize("name", ["test", "case3"])
def test_only_directory_is_kept_if_it_names_a_split_or_a_video(tmp_path, name):
    write_dataset(tmp_path / "source" / name, videos=1, name="{index}")
    archive = write_archive(tmp_path / "a.zip", read_members(tmp_path / "source"))
    assert summarize_dataset(archive) == summarize_dataset(tmp_path / "source")


def test_archive_with_backslash_names_and_without_a_suffix(directory, tmp_path):
    members = {name.replace("/", "\\"): content for name, content in read_members(directory, "a/").items()}
    archive = write_archive(tmp_path / "a.zip", members | {"a\\empty\\": b""}).rename(tmp_path / "0123abcd")
    assert summarize_dataset(archive) == summarize_dataset(directory)


@pytest.mark.parametrize("prefix", ["", "{name}/", "export/{name}/", "export/"])
@pytest.mark.parametrize("has_splits", [True, False])
def test_directory_of_archives_equals_the_extracted_directory(directory, tmp_path, prefix, has_splits):
    source = directory if has_splits else directory / "train"
    for child in source.iterdir():
        write_archive(tmp_path / "data" / f"{child.name}.zip", read_members(child, prefix.format(name=child.name)))
    assert summarize_dataset(tmp_path / "data") == summarize_dataset(source)


def test_parts_are_merged_unless_their_files_differ(directory, tmp_path):
    members = list(read_members(directory, "export/").items())
    write_archive(tmp_path / "data" / "part1.zip", dict(members[:6]))
    write_archive(tmp_path / "data" / "part2.tar", dict(members[5:]))
    assert len(open_dataset(tmp_path / "data").frames) == 6
    write_archive(tmp_path / "data" / "part3.zip", {members[0][0]: b"other"})
    with pytest.raises(DatasetError, match=r"part3\.zip and another archive .* images/case0_0\.png"):
        open_dataset(tmp_path / "data")


def test_files_beside_archives_apply_and_outputs_do_not(tmp_path):
    source = write_dataset(tmp_path / "source")
    data = tmp_path / "data"
    write_archive(data / "frames_v2.zip", read_members(source))
    for root in (source, data):
        (root / "val.txt").write_text("v1_000\nv1_001")
        (root / "dataset.yaml").write_text("classes: [background, liver, tool]")
    (data / "README.md").write_text("![](assets/teaser.png)")
    save_image(create_scene(0)[0], data / "assets" / "teaser.png")
    save_image(create_scene(0)[0], data / "runs" / "first" / "curves.png").with_name("settings.yaml").touch()
    assert summarize_dataset(data) == summarize_dataset(source)


def test_archive_beside_extracted_frames_is_not_read(tmp_path):
    root = write_dataset(tmp_path / "data")
    (root / "backup.zip").write_bytes(b"corrupt")
    assert {frame.image.parent for frame in open_dataset(root).frames} == {root / "images"}


def test_manifest_inside_an_archive_applies_but_is_untrusted(directory, tmp_path):
    members = read_members(directory, "train/")
    archive = write_archive(tmp_path / "a.zip", members | {"train/dataset.yaml": b"classes: [a, b, c]"})
    assert open_dataset(archive).table.names == ["a", "b", "c"]
    for line in (f"path: {directory}", "images: ../images", "path: hf://datasets/lab/frames"):
        write_archive(archive, members | {"train/dataset.yaml": line.encode()})
        with pytest.raises(ConfigError, match=r"a\.zip/train/dataset\.yaml leads outside"):
            open_dataset(archive)


def test_written_manifest_points_at_the_archive(directory, tmp_path):
    archive = write_archive(tmp_path / "a.zip", read_members(directory))
    with pytest.raises(ConfigError, match="needs the path of a new"):
        check_data(archive, write_yaml=True)
    check_data(archive, write_yaml=tmp_path / "dataset.yaml")
    assert yaml.safe_load((tmp_path / "dataset.yaml").read_text())["path"] == str(archive)
    assert summarize_dataset(tmp_path / "dataset.yaml")[0] == summarize_dataset(directory)[0]


def test_messages_name_the_file_in_the_archive(directory, tmp_path):
    (directory / "val" / "masks" / "case5_0.png").write_bytes(b"corrupt")
    save_image(create_scene(0)[0], directory / "train" / "unsorted" / "a.png")
    report = check_data(write_archive(tmp_path / "a.zip", read_members(directory, "export/")))
    assert report["problems"][0].startswith(f"{tmp_path}/a.zip/export/val/masks/case5_0.png is corrupt")
    assert f"{tmp_path}/a.zip/export/train/unsorted" in report["notes"][0]
    assert str(tmp_path / "cache") not in str(report)

    write_archive(tmp_path / "data" / "train.zip", read_members(directory / "train"))
    write_archive(tmp_path / "data" / "val.zip", read_members(directory / "val", "val/"))
    assert check_data(tmp_path / "data")["problems"][0].startswith(f"{tmp_path}/data/val.zip/val/masks/case5_0.png")


def test_data_leakage_names_the_files_in_the_archive(directory, tmp_path):
    shutil.copy(directory / "train" / "images" / "case0_0.png", directory / "val" / "images" / "case5_0.png")
    (problem,) = check_data(write_archive(tmp_path / "a.zip", read_members(directory)))["problems"]
    assert f"{tmp_path}/a.zip/val/images/case5_0.png" in problem


def test_nested_archives_are_reported(directory, tmp_path):
    inner_archive = write_archive(tmp_path / "inner.zip", read_members(directory))
    with pytest.raises(DatasetError, match=r"outer\.zip/inner\.zip is an archive inside an archive"):
        open_dataset(write_archive(tmp_path / "outer.zip", {"inner.zip": inner_archive.read_bytes()}))


def test_endoscapes_zip_with_symlinks(shared, tmp_path):
    source = tmp_path / "source"
    members = {}
    for image in sorted((shared / "data" / "endoscapes" / "val_seg").glob("*.jpg"))[:2]:
        mask = image.parents[1] / "semseg" / f"{image.stem}.png"
        for path in (image, mask):
            (source / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, source / path.parent.name)
        members[f"endoscapes/val/{image.name}"] = image.read_bytes()
        members[f"endoscapes/val_seg/{image.name}"] = Symlink(f"../val/{image.name}")
        members[f"endoscapes/semseg/{mask.name}"] = mask.read_bytes()
    assert summarize_dataset(write_archive(tmp_path / "endoscapes.zip", members)) == summarize_dataset(source)


@pytest.mark.parametrize("address", ["lab/frames", "lab/frames/data", "lab/frames/data/export.zip"])
def test_archive_on_the_hub(hub, directory, tmp_path, address):
    repository = hub.dataset_directory / "lab" / "frames"
    (directory / "dataset.yaml").write_text("classes: [a, b, c]")
    write_archive(repository / "data" / "export.zip", read_members(directory, "export/"))
    (repository / "README.md").write_text("# Frames")
    assert summarize_dataset(f"hf://datasets/{address}") == summarize_dataset(directory)
    (tmp_path / "own.yaml").write_text(f"path: hf://datasets/{address}\nclasses: [x, y, z]")
    assert open_dataset(tmp_path / "own.yaml").table.names == ["x", "y", "z"]


@pytest.mark.slow
def test_run_stores_the_archive_and_resumes_without_the_cache(directory, tmp_path):
    archive = write_archive(tmp_path / "a.zip", read_members(directory))
    run = surgzoo.train(data=archive, out=tmp_path / "run", **TINY_SETTINGS)
    assert yaml.safe_load((run / "settings.yaml").read_text())["data"] == str(archive)
    surgzoo.clear_cache()
    surgzoo.train(out=run, resume=True, epochs=2)
    assert len((run / "history.csv").read_text().splitlines()) == 3
    assert surgzoo.evaluate(run, archive)["classes"] == surgzoo.evaluate(run, directory)["classes"]
