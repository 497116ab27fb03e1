"""Train a surgzoo model with Lightning (`pip install lightning`), on synthetic data."""

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader

import surgzoo

CLASS_NAMES = ["background", "organ", "tool"]
BATCH_SIZE = 4


class SegmentationModule(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = surgzoo.create("unet_mobilenetv3_small_100", class_names=CLASS_NAMES, size=(64, 64))
        self.criterion = surgzoo.create_loss("ce_dice", model=self.model)
        self.metrics = surgzoo.Metrics(class_names=CLASS_NAMES)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, masks = batch
        return self.criterion(self.model.outputs(images), masks)

    def validation_step(self, batch: tuple[tuple[Tensor, Tensor], list[str]]) -> None:
        (images, masks), videos = batch
        self.metrics.update(self.model(images).argmax(1), masks, videos)

    def on_validation_epoch_end(self) -> None:
        self.log("val_miou", self.metrics.compute()["mean_iou"] or 0.0, prog_bar=True)
        self.metrics.reset()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=5e-3)


if __name__ == "__main__":
    torch.manual_seed(0)
    module = SegmentationModule()
    train_set = surgzoo.load_dataset("phantom", "train", model=module.model)
    val_set = surgzoo.load_dataset("phantom", "val", model=module.model)
    train_loader = DataLoader(train_set, BATCH_SIZE, shuffle=True)
    val_loader = DataLoader(val_set.pair_with_videos(), BATCH_SIZE)

    # One device, since `Metrics` is not synchronized between processes.
    trainer = lightning.Trainer(max_epochs=4, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(module, train_loader, val_loader)

    module.model.save("runs/lightning")
    scores = surgzoo.evaluate("runs/lightning", data="phantom")
    print(f"{scores['split']} foreground IoU {scores['foreground_iou']:.3f}", *scores["caveats"])
