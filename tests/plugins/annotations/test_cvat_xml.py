import numpy as np
import pytest

from support.annotation_files import (
    CUBOID_POINTS,
    CVAT_META,
    create_mask,
    read_first_mask,
    read_names_and_mask,
    write_cvat_project,
    write_file,
    write_image,
)
from surgzoo import SurgzooError, check_data
from surgzoo.data import open_dataset


def write_track(root, frame_numbers):
    """Write a polygon that loses one column in each frame, and is outside the image in frame 3."""
    polygons = "".join(
        f'<polygon frame="{number}" outside="{int(number == 3)}" points="{number},0;9,0;9,9;{number},9"/>'
        for number in frame_numbers
    )
    write_file(root / "a.xml", f'<annotations>{CVAT_META}<track label="liver">{polygons}</track></annotations>')


@pytest.fixture
def video_directory(tmp_path):
    for number in range(5):
        write_image(tmp_path / "images" / f"frame_{number:06}.PNG", seed=number)
    return tmp_path


def test_cvat_xml_paints_image_shapes_by_z_order(tmp_path):
    shapes = """<polygon label="tool" points="10.0,10;20,10;20,20;10,20" z_order="1"/>
        <polygon label="liver" points="0,0;30,0;30,30;0,30" z_order="0"/>
        <mask label="tool" rle="1, 3, 2" left="40" top="2" width="3" height="2" z_order="0"/>
        <ellipse label="tool" cx="50" cy="30" rx="12" ry="3" rotation="90"/>
        <polyline label="tool" points="0,40;30,40"/><tag label="blurred"/>"""
    image = f'<image id="0" name="v1_0.png" width="64" height="48">{shapes}</image>'
    write_file(tmp_path / "annotations.xml", f"<annotations>{CVAT_META}{image}</annotations>")
    write_image(tmp_path / "images" / "v1_0.png")
    names, mask = read_names_and_mask(tmp_path)
    assert names == ["background", "tool", "liver"]
    ellipse_box = np.s_[10:, 40:]
    assert mask[18:42, 50].all()
    assert mask[30, 44] == 0
    assert mask[ellipse_box].sum() == pytest.approx(np.pi * 12 * 3, rel=0.08)
    mask[ellipse_box] = 0
    expected = create_mask((2, 0, 0, 30, 30), (1, 10, 10, 20, 20), (1, 41, 2, 43, 3), (1, 40, 3, 41, 4))
    assert np.array_equal(mask, expected)


def test_cvat_xml_ignores_the_pixels_of_a_cuboid(tmp_path):
    corner_names = [f"{corner}{face}" for face in "12" for corner in ("tl", "tr", "br", "bl")]
    corners = zip(corner_names, CUBOID_POINTS, strict=True)
    attributes = " ".join(f'x{name}="{x}" y{name}="{y}"' for name, (x, y) in corners)
    file = write_cvat_project(tmp_path, {1: ["v1_0.png"]})
    write_file(file, file.read_text().replace("</image>", f'<cuboid label="tool" {attributes}/></image>'))
    assert np.array_equal(read_first_mask(tmp_path) == 255, create_mask((1, 20, 10, 40, 30)))


def test_cvat_xml_reads_every_frame_of_a_video(video_directory):
    write_track(video_directory, [0, 1, 2, 3])
    report = check_data(video_directory, split="random")
    assert report["frames"] == 5
    assert report["video_names"] == ["op 1"]
    assert report["classes"][2]["pixels"] == 9 * (9 + 8 + 7)


def test_cvat_xml_rejects_a_track_with_only_keyframes(video_directory):
    write_track(video_directory, [0, 3])
    with pytest.raises(SurgzooError, match="skips frame 1"):
        open_dataset(video_directory)


def test_cvat_xml_rejects_an_images_directory_with_several_videos(tmp_path):
    root = tmp_path / "data"
    write_track(root, [0])
    for video in (1, 2):
        write_image(tmp_path / "frames" / f"video{video}" / "frame_000000.png", seed=video)
    write_file(root / "dataset.yaml", "images: ../frames")
    with pytest.raises(SurgzooError, match=r"matches both .*video1.* and .*video2"):
        open_dataset(root)


def create_entity_expansion_xml():
    entities = ['<!ENTITY a0 "x">']
    for level in range(10):
        references = f"&a{level};" * 10
        entities.append(f'<!ENTITY a{level + 1} "{references}">')
    return f"<!DOCTYPE a [{''.join(entities)}]><annotations><meta>&a10;</meta></annotations>"


@pytest.mark.parametrize(
    "text",
    [
        "<annotations><meta>" + "<a>" * 10**5,
        create_entity_expansion_xml(),
        '<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><annotations><meta>&e;</meta></annotations>',
    ],
    ids=["deeply nested", "entity expansion", "external entity"],
)
def test_cvat_xml_rejects_unbounded_documents(text, tmp_path):
    write_file(tmp_path / "annotations.xml", text)
    with pytest.raises(SurgzooError, match=r"annotations\.xml is (over the limit|not valid XML)"):
        open_dataset(tmp_path)
