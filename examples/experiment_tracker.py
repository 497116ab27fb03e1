"""Log each epoch to TensorBoard through a callback, on synthetic data. View it with `tensorboard --logdir runs`.

Any tracker works the same way, such as `callbacks=[wandb.log]`.
"""

from typing import Any

from torch.utils.tensorboard import SummaryWriter

import surgzoo
from surgzoo.data.phantom import draw_scene

if __name__ == "__main__":
    model = surgzoo.create("linknet_test_resnet", num_classes=3, size=(64, 96))  # tiny, so that it runs in seconds
    frame, _ = draw_scene(video=100, index=0)

    with SummaryWriter("runs/tracker/events") as writer:

        def log_epoch(row: dict[str, Any]) -> None:
            for name, value in row.items():
                if isinstance(value, float):
                    writer.add_scalar(name, value, row["epoch"])
            mask = model.predict(frame)  # the instance has this epoch's weights
            writer.add_image("prediction", mask / 2, row["epoch"], dataformats="HW")

        run = surgzoo.train(model, data="phantom", out="runs/tracker/run", epochs=3, callbacks=[log_epoch])

    print(f"val foreground IoU {run.history[-1]['foreground_iou']:.3f}", run.history[-1]["caveats"])
