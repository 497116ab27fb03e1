"""A recipe. Usage: surgzoo train unet_resnet18 --recipe example --data phantom --out runs/example"""

RECIPE = {  # any key of a run's settings.yaml
    "epochs": 40,
    "optimizer": "adamw",
    "lr": 1e-3,
    "schedule": "cosine",
    "warmup": 0.05,
    "balance_classes": True,
    "augment": {"flip": {"p": 0.5}, "affine": {"p": 0.5, "degrees": 20}},
}
