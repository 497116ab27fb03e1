"""Train U-Net with Pyramid Loss in a custom training loop, on synthetic data."""

import torch
from torch.utils.data import DataLoader

import surgzoo

BATCH_SIZE = 4
EPOCHS = 3

if __name__ == "__main__":
    torch.manual_seed(0)
    class_names = ["background", "organ", "tool"]
    model = surgzoo.create("unet_resnet18", class_names=class_names, size=(64, 64), head="pyramid")
    train_set = surgzoo.load_dataset("phantom", "train", model=model)
    val_set = surgzoo.load_dataset("phantom", "val", model=model)
    criterion = surgzoo.create_loss("ce_dice", model=model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)

    for epoch in range(1, EPOCHS + 1):
        for images, masks in DataLoader(train_set, BATCH_SIZE, shuffle=True):
            loss = criterion(model.outputs(images), masks)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        metrics = surgzoo.Metrics(class_names=class_names)
        with model.inference():
            for (images, masks), videos in DataLoader(val_set.pair_with_videos(), BATCH_SIZE):
                metrics.update(model(images).argmax(1), masks, videos)
        print(f"epoch {epoch}: val mIoU {metrics.compute()['mean_iou']:.3f}")

    model.save("runs/own_loop")
    scores = surgzoo.evaluate("runs/own_loop", data="phantom")
    print(f"{scores['split']} foreground IoU {scores['foreground_iou']:.3f}", *scores["caveats"])
