"""Training recipes: named dictionaries of settings."""

# For small datasets in which some classes are rare.
DEFAULT = {
    "init": "he",
    "epochs": 30,
    "batch_size": 8,
    "optimizer": "muon",
    "lr": 4e-3,
    "weight_decay": 0.01,
    "schedule": "cosine",
    "warmup": 0.05,
    "balance_classes": True,
    # No flip: anatomy is not symmetric, and some datasets label the left and right instruments differently.
    "augment": {
        "affine": {"p": 1, "shift": 0.1, "scale": 0.3, "degrees": 20},
        "brightness_contrast": {"p": 0.8, "brightness": 0.2, "contrast": 0.2},
        "hsv": {"p": 0.5, "hue": 5, "saturation": 20, "value": 10},
        "motion_blur": {"p": 0.2, "kernel": 5},
    },
}

# The default recipe with the top-ranked model of the leaderboard.
BEST = DEFAULT | {"model": "unet_convnext_tiny.fb_in22k_ft_in1k"}

# For a few labeled frames and no GPU. The encoder runs once per frame, so its features are cropped in place of
# augmenting the image. Its epochs are few and long, since validation would otherwise take longer than training.
FEW_SHOT = {
    "model": "probe",
    "freeze_encoder": "always",
    "feature_crop": 0.75,
    "loss": "ce+3*dice",
    "balance_videos": True,
    "epochs": 8,
    "epoch_repeats": 4,
    "min_epoch_size": 200,
    "batch_size": 8,
    "optimizer": "adamw",
    "lr": 6e-3,
    "weight_decay": 0.05,
    "schedule": "cosine",
    "warmup": 0.1,
    "balance_classes": True,
}

# The settings of the DeepPyram paper.
DEEPPYRAM = {
    "size": [512, 512],
    "weights_tag": "tv_in1k",
    "mean": [0, 0, 0],
    "std": [1, 1, 1],
    "loss": "ce_log_dice",
    "epochs": 30,
    "batch_size": 4,
    "optimizer": "sgd",
    "momentum": 0.9,
    "lr": 1e-3,  # the paper reports the best of 2e-4, 5e-4 and 1e-3
    "encoder_lr_scale": 1,
    "weight_decay": 0,
    "schedule": "step",
    "decay": 0.8,
    "decay_every": 2,
    "clip_value": 0.1,
    "augment": {
        "brightness_contrast": {"p": 0.5, "brightness": 0.2, "contrast": 0.2},
        "affine": {"p": 0.5, "shift": 0.1, "scale": 0.1, "degrees": 0},
        "rotate": {"p": 0.5, "degrees": 10},
        "motion_blur": {"p": 0.5, "kernel": 7},
    },
}

# The settings of the laparoscopy comparison by Scheikl et al.
LAPAROSCOPY = {
    "size": [540, 960],
    "weights_tag": "tv_in1k",
    "loss": "soft_jaccard",
    "epochs": 500,  # an upper bound: early stopping ends the run
    "monitor": "val_loss",
    "patience": 20,
    "batch_size": 4,  # the paper does not state it
    "optimizer": "adam",
    "lr": 1e-3,
    "encoder_lr_scale": 1,
    "freeze_encoder": 5,
    # The paper stores 14 augmented copies of each frame. Augmenting on the fly keeps them out of the validation set.
    "augment": {
        "flip": {"p": 0.5},
        "rotate": {"p": 0.5, "degrees": 10},
        "gaussian_blur": {"p": 0.25, "sigma": [2 / 540, 5 / 540]},
        "circle_crop": {"p": 0.25, "radius": [240 / 540, 330 / 540]},
    },
}

# The settings of the Super-Label authors.
SUPERLABEL = {
    "size": [256, 320],
    "weights_tag": "tv_in1k",
    "mean": [0.5, 0.5, 0.5],
    "std": [0.5, 0.5, 0.5],
    "head": "superlabel",
    "loss": "dice",
    "epochs": 60,
    "batch_size": 10,
    "optimizer": "adam",
    "lr": 1e-3,
    "encoder_lr_scale": 1,
    "weight_decay": 5e-4,
    "schedule": "step",
    "decay": 0.95,
    "augment": {
        "cutout": {"p": 0.5, "holes": 8},
        "flip": {"p": 0.5},
        "affine": {"p": 0.5, "shift": 0.1, "scale": 0.1, "degrees": 30},
        "brightness_contrast": {"p": 0.5, "brightness": 0.3, "contrast": 0.5},
        "gamma": {"p": 0.5},
        "hsv": {"p": 0.7, "hue": 20, "saturation": 30, "value": 20},
        "motion_blur": {"p": 0.7, "kernel": 7},
        "spotlight": {"p": 0.7},
        "one_of": [["flip", "affine"], ["brightness_contrast", "gamma"]],
    },
}
