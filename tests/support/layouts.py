"""Directory layouts of empty files, for tests that list a dataset without decoding it."""

from pathlib import Path


def touch_files(root, *templates, videos=(1, 2), frames=(1, 2, 3)):
    """Create a file for each template, video `v` and frame `n`. Return each combination's paths, as a set."""
    rows = {tuple(Path(root, template.format(v=v, n=n)) for template in templates) for v in videos for n in frames}
    for row in rows:
        for path in row:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    return rows


def get_pairs(listing):
    return {(frame.image, frame.mask) for frame in listing.frames}
