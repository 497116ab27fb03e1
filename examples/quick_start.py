"""Train, predict and evaluate on synthetic data. To use a real dataset, pass its directory as `data`."""

import surgzoo

if __name__ == "__main__":
    run = surgzoo.train("unet_resnet18", data="phantom", out="runs/example", pretrained=False, epochs=6)
    masks = surgzoo.predict(run, "phantom", out="runs/example/predictions")
    scores = surgzoo.evaluate(run, data="phantom")
    print(f"{len(masks)} masks; {scores['split']} foreground IoU {scores['foreground_iou']:.3f}", *scores["caveats"])
