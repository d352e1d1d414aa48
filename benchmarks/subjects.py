"""The IDPR model and the images that a benchmark times."""

import os
import tempfile
from pathlib import Path

import typer

import limbwise
from limbwise.api.home import resolve_home
from limbwise.media.images import list_images
from limbwise.models.idpr.model import IdprModel
from limbwise.recipes.loading import load_recipe
from limbwise.runtime.cache import StageCache
from limbwise.runtime.executor import LocalExecutor
from limbwise.trainers.idpr.data import load_idpr_data
from limbwise.trainers.idpr.pipeline import IdprPipeline
from limbwise.trainers.run import MemoryLog, Run


def load_idpr_subject(
    reference: str | None, images: Path | None
) -> tuple[IdprModel, list[Path], str]:
    """By default `idpr-lsp`, briefly trained: on LSP if LIMBWISE_DATA has it, else on scenes."""
    if (reference is None) != (images is None):
        raise typer.BadParameter("give both --model and --images, or neither")
    if reference and images:
        return limbwise.load(reference), list_images(images), reference
    overrides = ["training.steps=300", "svm.views=64", "svm.latent_passes=1", "data.limit=200"]
    if root := os.environ.get("LIMBWISE_DATA"):
        overrides += [f"data.root={root}"]
    else:
        overrides += ["data.scenes=400", "network.pretrained=false", "training.backbone_lr=0.002"]
    recipe = load_recipe("idpr-lsp", overrides)
    cache = StageCache(resolve_home(None) / "cache")
    splits = load_idpr_data(recipe.data, cache)
    with tempfile.TemporaryDirectory() as temporary_directory:
        run = Run(LocalExecutor(), cache, MemoryLog(), Path(temporary_directory))
        scores = IdprPipeline(recipe, splits).run(run, test=False)
        model = limbwise.load(run.model_directory)
    steps = recipe.training.steps
    data_name = "LSP" if root else "generated scenes"
    name = f"idpr-lsp after {steps} steps on {data_name} (validation PCP {scores['pcp']})"
    return model, [sample.path for sample in splits.test], name
