"""The overwrite rule, by itself and in each command."""

import json
import multiprocessing
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, read_all_files, save_image
from support.videos import create_frames, write_video
from surgzoo import SurgzooError
from surgzoo.utils import overwrite
from surgzoo.utils.overwrite import MANIFEST_NAME, Conflict, OutputDirectory


def open_directory(path):
    return OutputDirectory(path, "`out=`")


def write_file(directory, name, content, input_id="first"):
    directory.write_files({directory.path / name: content}, input_id, durable=False)


_OPERATIONS = st.tuples(st.sampled_from(["first", "second", "edit", "truncate", "delete"]), st.sampled_from("ab"))


@given(st.lists(_OPERATIONS, max_size=30))
def test_write_succeeds_exactly_when_the_rule_allows_it(operations):
    with TemporaryDirectory() as root:
        owners = {}
        for index, (operation, name) in enumerate(operations):
            path = Path(root, name)
            content = str(index).encode()
            if operation == "delete":
                path.unlink(missing_ok=True)
                owners.pop(name, None)
            elif operation == "truncate":
                path.write_bytes(b"")
                owners.pop(name, None)
            elif operation == "edit":
                path.write_bytes(content)
                owners[name] = "user"
            elif owners.setdefault(name, operation) == operation:
                write_file(open_directory(path.parent), name, content, operation)
                assert path.read_bytes() == content
            else:
                with pytest.raises(SurgzooError, match="would be overwritten"):
                    write_file(open_directory(path.parent), name, content, operation)
                assert path.read_bytes() != content


def test_error_names_each_failed_condition(tmp_path):
    directory = open_directory(tmp_path)
    for name in ("input", "other", "edited", "unedited"):
        write_file(directory, name, b"output", "second" if name == "other" else "first")
    for name in ("edited", "unrecorded"):
        (tmp_path / name).write_bytes(b"user")
    names = ("input", "unrecorded", "other", "edited", "unedited")
    with pytest.raises(SurgzooError, match="choose another `out=`") as caught:
        directory.check_overwrite({tmp_path / name: "first" for name in names}, [tmp_path / "input"])
    expected = [f"{tmp_path / name} {conflict}." for name, conflict in zip(names[:4], Conflict, strict=True)]
    assert caught.value.problems == expected


def test_records_survive_moving_the_directory(tmp_path):
    write_file(open_directory(tmp_path / "old"), "nested/a", b"1")
    directory = open_directory(shutil.copytree(tmp_path / "old", tmp_path / "new"))
    assert directory.find_conflict(tmp_path / "new/nested/a", "first") is None
    assert [path.parent.name for path in directory.path.rglob(MANIFEST_NAME)] == ["new"]


def test_rerun_works_after_crashes_between_record_and_rename(tmp_path, monkeypatch):
    write_file(open_directory(tmp_path), "a", b"1")
    with monkeypatch.context() as patch:
        patch.setattr(overwrite, "write_files", lambda *arguments, **options: None)
        for content in (b"2", b"3"):
            write_file(open_directory(tmp_path), "a", content)
    with (tmp_path / MANIFEST_NAME).open("ab") as manifest:
        manifest.write(b'["a", "incomplete li')
    for content in (b"4", b"5"):
        write_file(open_directory(tmp_path), "a", content)
    assert (tmp_path / "a").read_bytes() == b"5"


def test_pending_file_counts_as_edited_only_after_its_lease(tmp_path):
    path = tmp_path / "out/areas.csv"
    with open_directory(path.parent).write_in_place([path], "first") as renew_lease:
        renew_lease()
        path.write_bytes(b"incomplete")
        killed = open_directory(shutil.copytree(path.parent, tmp_path / "killed"))
    stub = killed.path / path.name
    assert killed.find_conflict(stub, "first") is None
    assert killed.find_conflict(stub, "second") is Conflict.OTHER_INPUT
    os.utime(stub, (time.time() + 60,) * 2)
    assert killed.find_conflict(stub, "first") is Conflict.EDITED
    path.write_bytes(b"edited after a normal exit")
    assert open_directory(path.parent).find_conflict(path, "first") is Conflict.EDITED


def test_manifest_size_is_bounded(tmp_path):
    for index in range(200):
        write_file(open_directory(tmp_path), "kept", str(index).encode())
        write_file(open_directory(tmp_path), f"deleted{index}", b"1")
        (tmp_path / f"deleted{index}").unlink()
    assert len((tmp_path / MANIFEST_NAME).read_bytes().splitlines()) < 80


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_processes_lose_no_record(tmp_path):
    def write_all(worker):
        directory = open_directory(tmp_path)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda index: write_file(directory, f"{worker}/{index}", b"1"), range(100)))

    processes = [multiprocessing.get_context("fork").Process(target=write_all, args=[worker]) for worker in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    directory = open_directory(tmp_path)
    assert [directory.find_conflict(path, "first") for path in tmp_path.glob("*/*")] == [None] * 300


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("a.json", lambda model, data, path: surgzoo.check_data(data, json=path)),
        ("a.jpg", lambda model, data, path: surgzoo.check_data(data, sheet=path)),
        ("a.json", lambda model, data, path: surgzoo.evaluate(model, data, json=path)),
        ("a.html", lambda model, data, path: surgzoo.evaluate(model, data, report=path)),
        ("a.json", lambda model, data, path: surgzoo.compare(model, model, data, json=path)),
        ("a.json", lambda model, data, path: surgzoo.bench(model, json=path, frames=1, frame="32x32")),
    ],
    ids=["check", "sheet", "evaluate", "report", "compare", "bench"],
)
def test_commands_apply_the_rule(run, frames, tmp_path, name, call):
    path = tmp_path / name
    for _ in range(2):
        call(run, frames, path)
    # These inputs are empty, so any other error would mean that the work started before the check.
    with pytest.raises(SurgzooError, match=Conflict.OTHER_INPUT):
        call(tmp_path, tmp_path, path)
    edited = path.read_bytes() + b"\n"
    path.write_bytes(edited)
    with pytest.raises(SurgzooError, match=Conflict.EDITED):
        call(run, frames, path)
    assert path.read_bytes() == edited


@pytest.mark.parametrize(
    ("command", "name"), [("predict", "same.png"), ("predict", "same.mp4"), ("explain", "same.png")]
)
def test_outputs_of_another_input_with_the_same_name_are_kept(run, tmp_path, command, name):
    first = tmp_path / "first" / name
    second = tmp_path / "second" / name
    for path in (first, second):
        path.parent.mkdir()
        if path.suffix == ".mp4":
            write_video(path, create_frames(2))
        else:
            save_image(create_scene(0)[0], path)
    function = getattr(surgzoo, command)
    function(run, first, tmp_path / "out")
    function(run / "last", first, tmp_path / "out")
    expected = read_all_files(tmp_path / "out")
    with pytest.raises(SurgzooError, match=Conflict.OTHER_INPUT):
        function(run, second, tmp_path / "out")
    assert read_all_files(tmp_path / "out") == expected


def test_predict_repeats_the_phantom(run, tmp_path):
    assert surgzoo.predict(run, "phantom", tmp_path) == surgzoo.predict(run, "phantom", tmp_path)


def test_study_keeps_edited_results_with_and_without_a_manifest(frames, tmp_path):
    surgzoo.register("recipe", "unused", {})  # a registered plugin keeps the runs in this process
    study_file = tmp_path / "study.yaml"
    output_directory = tmp_path / "out"
    settings = {key: value for key, value in TINY_SETTINGS.items() if key != "device"}
    study_file.write_text(json.dumps({"settings": settings, "seeds": 1, "grid": {"loss": ["ce"]}}))
    surgzoo.study(study_file, frames, out=output_directory, devices="cpu")
    (output_directory / "results.md").write_text("my notes")
    with pytest.raises(SurgzooError, match=f"results.md {Conflict.EDITED}"):
        surgzoo.study(study_file, frames, out=output_directory, dry_run=True)

    (output_directory / MANIFEST_NAME).unlink()
    for _ in range(2):
        surgzoo.study(study_file, frames, out=output_directory, devices="cpu")
    assert sorted(path.name for path in output_directory.glob("*.md")) == ["results.backup1.md", "results.md"]
    assert (output_directory / "results.backup1.md").read_text() == "my notes"


def test_unwritable_output_is_rejected_before_the_work(tmp_path):
    (tmp_path / "file").write_text("user")
    with pytest.raises(SurgzooError, match=r"file is not a writable directory\. Choose another `json=`"):
        surgzoo.evaluate(tmp_path / "no_model", tmp_path / "no_data", json=tmp_path / "file/nested/scores.json")
