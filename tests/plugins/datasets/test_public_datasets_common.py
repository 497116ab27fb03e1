import pytest

from support.builders import write_dataset
from surgzoo.data import open_dataset
from surgzoo.errors import DatasetError


@pytest.mark.parametrize("format_name", ["dsad", "endoscapes", "kvasir_instrument", "vocalfolds"])
def test_reader_raises_if_format_does_not_match_the_layout(format_name, tmp_path):
    write_dataset(tmp_path)
    (tmp_path / "dataset.yaml").write_text(f"format: {format_name}")
    with pytest.raises(DatasetError, match=r"does not have the layout of .*: expected"):
        open_dataset(tmp_path)
