"""Advice for keys that Ultralytics, DeepLabCut and other tools have, and Limbwise does not."""

from collections.abc import Collection

# Each row: the other tools' names, the Limbwise keys that may replace them, and an explanation.
_EQUIVALENTS: tuple[tuple[str, str, str], ...] = (
    (
        "epochs epoch num_epochs max_epochs n_epochs",
        "training.steps",
        ", which counts batches: steps = epochs * training images / training.batch_size",
    ),
    ("maxiters max_iters max_iter iterations iters max_steps", "training.steps", ""),
    ("batch batchsize bs", "training.batch_size", ", the total over all workers"),
    ("lr0 learning_rate base_lr", "training.lr", ""),
    ("lrf cos_lr scheduler lr_scheduler multi_step", "training.schedule", ""),
    ("amp half fp16", "training.precision", ""),
    (
        "imgsz img_size image_size input_size global_scale",
        "inference.image_pixels person_pixels",
        ", a size in pixels",
    ),
    ("model net_type arch", "network.backbone", " for a timm name, or init_from for a model"),
    ("weights init_weights snapshot_path", "init_from", ""),
    ("fliplr hflip mirror", "augmentation.flip", ""),
    ("degrees", "augmentation.rotation", ""),
    ("translate", "augmentation.shift", ""),
    ("hsv_h hsv_s hsv_v", "augmentation.colour", ""),
    ("trainingfraction", "data.validation", ", the fraction that is held out"),
    ("save_period save_epochs saveiters save_iters", "resources.checkpoint_seconds", ""),
)
_NOT_RECIPE_KEYS = {
    "device devices gpu gpus gputouse": (
        "Every usable GPU is used. Select GPUs with the environment variable CUDA_VISIBLE_DEVICES "
        "(empty for the CPU), and their number with resources.workers."
    ),
    "resume": "Run the same command again to resume from the last checkpoint.",
    "patience": "Training has no early stopping. Set its length with training.steps.",
    "project save_dir": "Choose the output directory with --home.",
    "conf pcutoff": "Training chooses the threshold. Override it with predict --min-score.",
}


def get_foreign_key_advice(name: str, known_keys: Collection[str]) -> str | None:
    """`name` is a key's last component. `known_keys` are those of the recipe's method."""
    for names, replacements, explanation in _EQUIVALENTS:
        if name.lower() in names.split():
            for key in replacements.split():
                if key in known_keys:
                    return f"Use {key}{explanation}."
    return next(
        (advice for names, advice in _NOT_RECIPE_KEYS.items() if name.lower() in names.split()),
        None,
    )
