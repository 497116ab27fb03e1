"""Inferring a frame's video from its path."""

from pathlib import Path

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from surgzoo import SurgzooError
from surgzoo.data import Frame, Listing, infer_videos
from surgzoo.data.manifest import Manifest
from surgzoo.data.splits import SplitOptions, make_split

SURNAMES = ("adler", "brandt", "castro", "dubois", "evans", "fischer")


def create_frames(paths):
    return infer_videos([Frame(path, Path(path), Path(path), local_path=path) for path in paths])


def generate_paths(template, video_count, frame_count):
    """Return the true video index of each path. Each frame has two copies, which `template` may distinguish."""
    return {
        template.format(
            video=video + 1,
            name=SURNAMES[video],
            frame=frame * 15,
            minute=frame // 2,
            second=frame % 2 * 30,
            copy=copy,
            side=("left", "right")[copy],
            batch=frame % 3,
            annotator=("ana", "ben")[frame % 2],
        )
        + ".png": video
        for video in range(video_count)
        for frame in range(frame_count)
        for copy in range(2)
    }


@pytest.mark.parametrize(
    ("path", "video"),
    [
        ("4_22450.jpg", "4"),
        ("case5013_57.png", "case5013"),
        ("case_53153_03.png", "case_53153"),
        ("Video1_frame000090.png", "video1"),
        ("op 3 (12).png", "op 3"),
        ("self_0012.png", "self"),
        ("a_0001_l.png", "a"),
        ("seq4/0001_l.png", "seq4"),
        ("video01_0004_jpg.rf.0a1b2c3d4e.jpg", "video01"),
        ("frame_0001.png", None),
        ("0001.png", None),
        ("liver.png", None),
    ],
)
def test_infer_videos_parses_a_single_path(path, video):
    assert create_frames([path])[0].video == video


def test_infer_videos_ignores_random_ids():
    frames = create_frames(f"ck{letter}u8ty{letter}5.png" for letter in "abcdefghijkl")
    assert {frame.video for frame in frames} == {None}


@pytest.mark.parametrize(
    "template",
    [
        "video{video}_00-{minute:02}-{second:02}",
        "{name}_00h{minute:02}m{second:02}s",
        "{name}_{frame}_aug{copy}",
        "{video}_{frame:05}_{copy}",
        "case_{video:02}_{frame:04}_{copy}",
        "{side}/{name}/{frame:04}",
        "{name}/{side}/{frame:04}",
        "{name}_{side}_{frame}",
        "{name}/clip{batch}/{frame}",
        "batch{batch}/{name}_{frame:04}",
        "{annotator}/VID{video:02}/{frame:06}",
        "case{video}/video{batch}_{frame}",
        "patient{video}/{annotator}_{frame}",
        "frame{frame:04}_video{video}",
        "{frame:05}_video{video}",
        "2024-03-{video:02}_{frame:04}",
        "p{video}_v{batch}_{frame}",
        "seq{video}/{frame}",
        "annotator{copy}/{name}_{frame:04}",
        "job_1{batch}/chole{video:02}_{frame:04}",
        "Pig{video}{side[0]}_{frame:04}",
        "{side[0]}{video:02}_{frame:04}",
        "P{video:03}clip{batch}_{frame:04}",
        "case201{video}_{batch}_{frame:04}",
        "{name}_{minute}_{second}",
        "{side[0]}_{name}_{frame}",
        "frame{frame:04}_P{video:03}",
        "{name}_video_{frame:04}_1080p",
        "IMG_{video}000_{frame:04}",
        "{name}_{frame:04}_png.rf.{copy}a7f",
    ],
)
def test_infer_videos_recovers_the_true_videos(template):
    true_videos = generate_paths(template, 4, 6)
    pairs = {(true_videos[frame.key], frame.video) for frame in create_frames(true_videos)}
    assert len(pairs) == len({video for _, video in pairs} - {None}) == 4


VIDEO_IDS = ("video{video}", "case_{video:02}", "Patient{video:03}", "op-{video}", "{name}", "v{video}", "{video}")
POSITIONS = ("{frame}", "{frame:05}", "frame_{frame:04}", "00-{minute:02}-{second:02}", "img{frame:04}")
COPY_SUFFIXES = ("", "_aug{copy}", "_{side}", "_flip{copy}", "_cam{copy}", "_jpg.rf.{copy}f3")
SUBSETS = ("", "{side}", "batch{batch}", "part_{batch}", "cam{copy}", "hospital")
AMBIGUOUS_SUBSETS = ("clip{batch}", "week1{batch}", "2024-05-0{batch}", "{annotator}")


@settings(max_examples=600)
@given(
    video_id=st.sampled_from(VIDEO_IDS),
    position=st.sampled_from(POSITIONS),
    copy_suffix=st.sampled_from(COPY_SUFFIXES),
    subsets=st.tuples(st.sampled_from(SUBSETS + AMBIGUOUS_SUBSETS), st.sampled_from(SUBSETS + AMBIGUOUS_SUBSETS)),
    separators=st.lists(st.sampled_from("_/"), min_size=3, max_size=3),
    video_count=st.integers(2, 6),
    frame_count=st.integers(2, 8),
    seed=st.integers(0, 99),
)
def test_make_split_never_leaks_a_true_video(
    video_id, position, copy_suffix, subsets, separators, video_count, frame_count, seed
):
    # ana_3_0040 has the form of smith_3_0040, whose 3 is a clip. Only pixels can distinguish them.
    assume(video_id != "{video}" or subsets[0] not in ("week1{batch}", "{annotator}"))
    components = zip((subsets[0], video_id, subsets[1]), separators, strict=True)
    template = (
        "".join(component + separator for component, separator in components if component) + position + copy_suffix
    )
    true_videos = generate_paths(template, video_count, frame_count)
    try:
        split = make_split(create_frames(true_videos), SplitOptions(split_seed=seed))
    except SurgzooError:
        assert video_id not in VIDEO_IDS[1:4], "a case or patient id is unambiguous"
        assert video_id != VIDEO_IDS[0] or subsets[0] in AMBIGUOUS_SUBSETS, "a video id is, unless it may restart"
        return
    assert not {true_videos[frame.key] for frame in split.train} & {true_videos[frame.key] for frame in split.val}


@pytest.mark.parametrize(
    "template",
    ["adler_00-{minute:02}-{second:02}", "adler_{frame:04}_{copy}", "{side}/{frame}", "video_{frame:04}_aug{copy}"],
)
def test_make_split_never_divides_a_single_video(template):
    with pytest.raises(SurgzooError, match="Cannot split"):
        make_split(create_frames(generate_paths(template, 1, 8)), SplitOptions())


@pytest.mark.parametrize(
    "template",
    [
        "{name}/video{batch}_{frame:04}",
        "MRN{video}004/VID00{copy}/{frame}",
        "phase{batch}/P{video:03}_{frame}",
        "{frame}_chole{video}",
        "{video}_video_{frame:04}",
        "{video:04}_out{frame:02}",
    ],
)
def test_infer_videos_returns_none_for_crossed_ids(template):
    assert {frame.video for frame in create_frames(generate_paths(template, 4, 6))} == {None}


def test_make_split_suggests_a_pattern_for_each_possible_grouping():
    frames = create_frames(generate_paths("{annotator}/{video:02}/{frame}", 3, 4))
    with pytest.raises(SurgzooError, match="These patterns match the paths") as error_info:
        make_split(frames, SplitOptions())
    groupings = []
    for line in str(error_info.value).splitlines()[1:]:
        listing = Manifest(**yaml.safe_load(line)).apply(Listing(frames))
        groupings.append({frame.video for frame in listing.frames})
    assert {"ana", "ben"} in groupings
    assert {"01", "02", "03"} in groupings


def test_infer_videos_merges_spellings_of_one_id():
    frames = create_frames(["Video_01/1.png", "vid1_0002.png", "video 2/1.png"])
    assert frames[0].video == frames[1].video != frames[2].video


@pytest.mark.parametrize("suffix", ["_jpg.rf.{copy}f3", ".rf.A{copy}x", "_png.rf.{copy}a_JPG.rf.{copy}b"])
@pytest.mark.parametrize("template", ["{name}_{frame:04}_1080p", "{name}_mp4-{frame}", "{frame:05}"])
def test_infer_videos_uses_the_original_name_of_a_roboflow_copy(template, suffix):
    names = [template.format(name=name, frame=frame) for name in ("smith", "jones") for frame in range(8)]
    copies = create_frames([f"{name}{suffix.format(copy=copy)}.jpg" for name in set(names) for copy in range(3)])
    originals = create_frames([f"{name}.jpg" for name in set(names)])
    assert [frame.video for frame in copies] == [frame.video for frame in originals for _ in range(3)]


def test_infer_videos_does_not_take_the_copies_of_a_random_id_for_a_video():
    names = [f"{index * 0x9E3779B1:012x}ab7" for index in range(1, 21)]
    frames = create_frames([f"{name}_jpg.rf.{copy}f3.jpg" for name in names for copy in range(3)])
    assert {frame.video for frame in frames} == {None}
