"""The arguments and the interrupt handling that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from limbwise.runtime.progress import console

_INTERRUPTED_STATUS = 130
MODEL_HELP = (
    "A model directory, models:/NAME/VERSION, models:/NAME/latest, models:/NAME@ALIAS "
    "or runs:/RUN_ID."
)
HomeOption = Annotated[
    Path | None, Option(help="The runs' directory. Default: LIMBWISE_HOME, else ./runs.")
]
StorageOption = Annotated[
    str | None,
    Option(help="A shared directory or s3:// URI. Default: LIMBWISE_STORAGE, else HOME/cache."),
]
DatasetOption = Annotated[Path | None, Option(help="Evaluate the models on this data set.")]
CategoryOption = Annotated[str | None, Option(help="The category, if several have keypoints.")]
DatasetArgument = Annotated[
    Path, Argument(help="A data set: DeepLabCut, SLEAP, COCO, YOLO-pose or another.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
OverridesArgument = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Recipe overrides.")
]


@contextmanager
def run_training_command(recipe: str | None = None) -> Iterator[None]:
    from limbwise.cluster.embedded.preparation import prepare_embedded_cluster
    from limbwise.recipes.files import read_recipe_file

    console.print("Starting Limbwise")  # Importing torch takes several seconds.
    try:
        if recipe is not None:
            read_recipe_file(recipe)  # Rejects a malformed or oversized file without that delay.
        with prepare_embedded_cluster(owns_process=True):
            yield
    except KeyboardInterrupt:
        console.print("Interrupted. Run the same command again to resume.")
        raise typer.Exit(_INTERRUPTED_STATUS) from None
