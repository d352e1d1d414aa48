"""The commands under `limbwise data`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import limbwise
from limbwise.cli.options import (
    CategoryOption,
    DatasetArgument,
    HomeOption,
    JsonOption,
)
from limbwise.cli.output import print_check, print_json

data_app = typer.Typer(help="Check, convert or download a data set.", no_args_is_help=True)


@data_app.command("check")
def check_data(
    path: DatasetArgument,
    category: CategoryOption = None,
    model: Annotated[
        str | None, Option(help="Rank the labels that this model disagrees with most.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The sheet of samples. Default: in HOME/checks.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Count the labels, draw samples, and report every problem."""
    result = limbwise.check_data(path, category=category, model=model, out=out, home=home)
    (print_json if as_json else print_check)(result)
    if result.problems:
        raise limbwise.LimbwiseError("\n".join(result.problems))


@data_app.command("convert")
def convert_data(
    path: DatasetArgument,
    output_format: Annotated[
        str, Option("--format", "--to", help="coco, yolo, deeplabcut or sleap.")
    ],
    out: Annotated[Path, Option(help="A new directory.")],
    category: CategoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a data set's labels and images in another format."""
    result = limbwise.convert_data(path, out, format=output_format, category=category)
    if as_json:
        return print_json(result)
    summary = f"Wrote {result.instances} instances in {result.images} images to {result.path}"
    print(*result.notes, summary, sep="\n")


@data_app.command("fetch")
def fetch_data(
    name: Annotated[str, Argument(help="lsp, voc2012, stanford40 or coco.")],
    root: Annotated[Path, Option(help="The directory that data.root will name.")] = Path("data"),
    mirror: Annotated[str | None, Option(help="A base URL with the same archives.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Download a public data set from its publisher."""
    directory = limbwise.fetch_data(name, root, mirror=mirror)
    if as_json:
        return print_json({"path": directory})
    print(f"The data is in {directory}")
