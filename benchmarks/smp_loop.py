"""The baseline of `training.py`: segmentation_models.pytorch on Endoscapes, in a conventional training loop.

python benchmarks/smp_loop.py ENDOSCAPES OUT [--decoder unet] [--size 160 288] [--epochs 15] [--seed 0]
"""

import os
import time
from pathlib import Path

import albumentations as A
import click
import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

NUM_CLASSES = 7
IGNORE_INDEX = 255


class EndoscapesDataset(Dataset):
    def __init__(self, root: Path, split: str, size: tuple[int, int]) -> None:
        self.root = root
        self.training = split == "train"
        self.paths = sorted((root / f"{split}_seg").glob("*.jpg"))
        augmentations = [
            A.HorizontalFlip(),
            A.Affine((0.8, 1.2), (-0.1, 0.1), rotate=(-15, 15), fill_mask=IGNORE_INDEX, p=0.7),
            A.RandomBrightnessContrast(),
            A.HueSaturationValue(5, 20, 10, p=0.3),
            A.MotionBlur(5, p=0.2),
        ]
        self.transform = A.Compose([A.Resize(*size), *(augmentations if self.training else []), A.Normalize()])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        image = cv2.imread(str(self.paths[index]), cv2.IMREAD_COLOR_RGB)
        mask = np.array(Image.open(self.root / "semseg" / f"{self.paths[index].stem}.png"))
        mask[mask >= NUM_CLASSES] = IGNORE_INDEX
        sample = self.transform(image=image, mask=mask)
        return sample["image"], sample["mask"] if self.training else mask


@click.command()
@click.argument("root", type=Path)
@click.argument("out", type=Path)
@click.option("--decoder", default="unet")
@click.option("--size", nargs=2, default=(160, 288))
@click.option("--epochs", default=15)
@click.option("--seed", default=0)
def main(root: Path, out: Path, decoder: str, size: tuple[int, int], epochs: int, seed: int) -> None:
    torch.manual_seed(seed)
    cv2.setNumThreads(0)
    has_cuda = torch.cuda.is_available()
    device = "cuda" if has_cuda else "cpu"
    use_bf16 = has_cuda or torch.cpu._is_avx512_bf16_supported()  # emulated bf16 is slower than fp32
    train_loader, val_loader = (
        DataLoader(
            dataset, 8, dataset.training, num_workers=os.cpu_count() or 1, pin_memory=has_cuda, persistent_workers=True
        )
        for dataset in (EndoscapesDataset(root, "train", size), EndoscapesDataset(root, "val", size))
    )
    model = smp.create_model(decoder, "tu-resnet18.a1_in1k", encoder_weights=True, classes=NUM_CLASSES)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    dice = smp.losses.DiceLoss("multiclass", ignore_index=IGNORE_INDEX)

    def compute_logits(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=use_bf16):
            return model(images.to(device, non_blocking=True).permute(0, 3, 1, 2)).float().contiguous()

    out.mkdir(parents=True)
    rows = ["epoch,mean_iou,seconds"]
    best_score = 0.0
    for epoch in range(1, epochs + 1):
        start_time = time.perf_counter()
        model.train()
        for images, masks in train_loader:
            logits = compute_logits(images)
            masks = masks.to(device, non_blocking=True).long()
            loss = F.cross_entropy(logits, masks, ignore_index=IGNORE_INDEX) + dice(logits, masks)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()

        model.eval()
        counts = torch.zeros(256 * NUM_CLASSES, device=device)
        with torch.no_grad():
            for images, masks in val_loader:
                predicted = F.interpolate(compute_logits(images), masks.shape[1:], mode="bilinear").argmax(1)
                pairs = masks.to(device, non_blocking=True).long() * NUM_CLASSES + predicted
                counts += pairs.flatten().bincount(minlength=len(counts))
        matrix = counts.view(256, NUM_CLASSES)[:NUM_CLASSES]
        score = (matrix.diag() / (matrix.sum(0) + matrix.sum(1) - matrix.diag())).nanmean().item()
        rows.append(f"{epoch},{score},{time.perf_counter() - start_time}")
        if score > best_score:
            best_score = score
            torch.save(model.state_dict(), out / "best.pt")
    (out / "history.csv").write_text("\n".join(rows))


if __name__ == "__main__":
    main()
