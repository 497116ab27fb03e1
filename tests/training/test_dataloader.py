"""`BatchLoader` and its `SampleCache`."""

import stat

import numpy as np
import pytest
import torch

from support.builders import DEVICES, save_image, write_dataset
from surgzoo.data import Frame, open_dataset
from surgzoo.training.dataloader import BatchLoader
from surgzoo.training.samples import SampleCache, TrainingSamples
from surgzoo.training.settings import resolve_settings


@pytest.fixture
def disable_ram_cache(monkeypatch, tmp_path):
    def disable():
        monkeypatch.setattr("surgzoo.training.cache_file.MAX_RAM_BYTES", 0)
        monkeypatch.setattr("surgzoo.data.cache.MIN_FILE_AGE_NS", 10**7)
        monkeypatch.setenv("SURGZOO_CACHE", str(tmp_path / "cache"))

    return disable


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["albumentations", "torch"])
def test_batches_depend_only_on_seed_and_epoch(frames, disable_ram_cache, backend, device):
    dataset = open_dataset(frames)

    def load_two_epochs(**overrides):
        """Return one matrix per epoch, with a flattened image and mask in each row."""
        samples = SampleCache(dataset, dataset.frames[3:], (32, 32))
        settings = resolve_settings(None, overrides | {"augment_with": backend})
        loader = BatchLoader(TrainingSamples(samples), settings, torch.device(device))
        epochs = []
        for epoch in (1, 2):
            batches = [
                torch.cat([images.flatten(1), masks.flatten(1)], 1) for images, masks in loader.iterate_epoch(epoch)
            ]
            epochs.append(torch.cat(batches))
        return epochs

    first_epoch, second_epoch = load_two_epochs()
    assert len(first_epoch) == 17
    # The augmentation differs between epochs, and not just the order.
    assert not torch.equal(first_epoch.sum(1).sort().values, second_epoch.sum(1).sort().values)
    assert not torch.equal(first_epoch, load_two_epochs(seed=1)[0])
    assert (first_epoch == load_two_epochs(batch_size=3)[0]).float().mean() > 0.999
    disable_ram_cache()
    assert all(map(torch.equal, (first_epoch, second_epoch), load_two_epochs(workers=2)))


def test_cache_file_is_private_reused_invalidated_and_cleared(disable_ram_cache, tmp_path, monkeypatch, cli):
    disable_ram_cache()
    data = write_dataset(tmp_path / "data")
    decoded_frames = []
    original_read_image = Frame.read_image

    def record_read_image(frame):
        decoded_frames.append(frame)
        return original_read_image(frame)

    def read_first_mask(size=(24, 32)):
        dataset = open_dataset(data)
        _, mask = SampleCache(dataset, dataset.frames[:1], size)[0]
        return mask

    monkeypatch.setattr(Frame, "read_image", record_read_image)
    assert np.array_equal(read_first_mask(), read_first_mask())
    assert len(decoded_frames) == 4

    save_image(np.ones((48, 64), np.uint8), data / "masks" / "v0_000.png")
    assert (read_first_mask() == 1).all()
    (data / "dataset.yaml").write_text("keep: class_2")
    assert (read_first_mask() == 0).all()
    assert read_first_mask((32, 24)).shape == (32, 24)

    (cache_path,) = tmp_path.glob("cache/*/*.samples")
    assert stat.S_IMODE(cache_path.parent.stat().st_mode) == 0o700
    cache_path.with_name("unrelated.txt").touch()
    cli("data", "clear-cache")
    assert [path.name for path in cache_path.parent.iterdir()] == ["unrelated.txt"]


@pytest.mark.slow
def test_albumentations_is_imported_lazily(python):
    code = """
        import sys
        from surgzoo.training import train
        print("albumentations" in sys.modules)
    """
    assert python(code).strip() == "False"
