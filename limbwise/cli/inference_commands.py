"""The commands that use a trained model."""

import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import limbwise
from limbwise.cli.options import (
    MODEL_HELP,
    HomeOption,
    JsonOption,
)
from limbwise.cli.output import print_json, print_prediction

inference_app = typer.Typer()


@inference_app.command("predict")
def run_predict(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    inputs: Annotated[list[Path], Argument(help="Images, videos, or directories of them.")],
    out: Annotated[Path, Option(help="The directory for the results and overlays.")],
    max_people: Annotated[
        int | None,
        Option(
            "--max-instances",
            "--max-people",
            min=1,
            help="The most instances per image, and identities per video. Default: the model's.",
        ),
    ] = None,
    min_score: Annotated[float | None, Option(help="Omit instances with a lower score.")] = None,
    n_best: Annotated[int | None, Option(min=1, help="IDPR: the number of distinct poses.")] = None,
    pin: Annotated[
        list[str] | None, Option(metavar="NAME=X,Y", help="IDPR: fix a keypoint at this position.")
    ] = None,
    formats: Annotated[
        list[str] | None,
        Option("--format", help="coco (the default), csv, dlc or slp. It may be repeated."),
    ] = None,
    overlays: Annotated[bool, Option(help="Draw the instances on a copy of each input.")] = True,
    frames: Annotated[
        str | None, Option(metavar="START:STOP:STEP", help="The frames of each video, from 0.")
    ] = None,
    track: Annotated[bool, Option(help="Give each instance in a video an identity.")] = True,
    detect_every: Annotated[
        int | None,
        Option(min=1, help="Run the detector at least once in this many frames. Default: 16."),
    ] = None,
    fill_gaps: Annotated[int, Option(help="Interpolate over up to this many missed frames.")] = 0,
    smooth: Annotated[int, Option(help="Take a running median of this odd number of frames.")] = 1,
    actors: Annotated[
        int | None, Option(min=1, help="The number of Ray actors to predict with.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find instances in images, and track them in videos."""
    result = limbwise.predict(
        model,
        inputs,
        out,
        max_people=max_people,
        min_score=min_score,
        n_best=n_best,
        pinned=dict(map(_parse_pin, pin or ())),
        format=formats or "coco",
        overlays=overlays,
        frames=frames,
        track=track,
        detect_every=detect_every,
        fill_gaps=fill_gaps,
        smooth=smooth,
        actors=actors,
        home=home,
    )
    (print_json if as_json else print_prediction)(result)
    if result.problems:
        raise limbwise.LimbwiseError("\n".join(result.problems))


@inference_app.command("suggest")
def run_suggest(
    arguments: Annotated[
        list[str],
        Argument(metavar="[MODEL] VIDEO...", help="Without a model, only diversity counts."),
    ],
    count: Annotated[int, Option(help="The number of frames.")] = 20,
    out: Annotated[Path, Option(help="A new directory.")] = Path("suggestions"),
    labels: Annotated[
        Path | None, Option(help="The project. Frames like its labelled ones are avoided.")
    ] = None,
    output_format: Annotated[
        str | None,
        Option("--format", help="coco, yolo, deeplabcut or sleap. Default: the project's."),
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pick uncertain, jumpy and diverse frames to label, with model-labelled poses to correct."""
    from limbwise.api.references import is_model_reference

    model, videos = (
        (arguments[0], arguments[1:]) if is_model_reference(arguments[0]) else (None, arguments)
    )
    result = limbwise.suggest(
        model, videos, out, count=count, labels=labels, format=output_format, home=home
    )
    if as_json:
        return print_json(result)
    poses = ", with model-labelled poses to correct," if model else ""
    summary = f"Wrote {len(result.frames)} frames{poses} to {result.path} as {result.format}"
    print(*result.notes, summary, sep="\n")


@inference_app.command("export")
def run_export(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    output_format: Annotated[str, Option("--format", help="onnx is the only one.")] = "onnx",
    out: Annotated[Path, Option(help="The file.")] = Path("model.onnx"),
    size: Annotated[
        str | None,
        Option(metavar="WIDTHxHEIGHT", help="Of the images. Default: that of the training images."),
    ] = None,
    max_instances: Annotated[
        int | None, Option(min=1, help="Per image. Default: the model's, else 10.")
    ] = None,
    check_on: Annotated[
        Path | None, Option(help="Images or a video on which to compare it with torch.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a model as a file that runs without Limbwise or torch."""
    result = limbwise.export_model(
        model,
        out,
        format=output_format,
        size=None if size is None else _parse_size(size),
        max_instances=max_instances,
        check_on=check_on,
        home=home,
    )
    if as_json:
        return print_json(result)
    summary = (
        f"Wrote {result.path} for images of {result.size[0]}x{result.size[1]}. "
        f"Its largest difference from torch is {result.max_error:.2g}."
    )
    print(*result.notes, summary, sep="\n")


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*[xX,]\s*([0-9]{1,9})\s*", text)):
        raise limbwise.LimbwiseError(
            f"Write --size as WIDTHxHEIGHT, such as 640x480, not '{text}'."
        )
    return int(match[1]), int(match[2])


def _parse_pin(text: str) -> tuple[str, list[float]]:
    name, _, point = text.rpartition("=")
    try:
        return name.strip(), [float(value) for value in point.split(",")]
    except ValueError:
        raise limbwise.LimbwiseError(f"Write --pin as NAME=X,Y, not '{text}'.") from None
