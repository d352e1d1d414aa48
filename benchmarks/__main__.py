"""The benchmarks' command line."""

import json
from pathlib import Path
from typing import Annotated

import torch
import typer
import yaml

from benchmarks import breadth
from benchmarks import features as features_benchmark
from benchmarks import feeding as feeding_benchmark
from benchmarks import labelling as labelling_benchmark
from benchmarks import latency as latency_benchmark
from benchmarks import messages as messages_benchmark
from benchmarks import overhead as overhead_benchmark
from benchmarks import pipeline as pipeline_benchmark
from benchmarks import predict as predict_benchmark
from benchmarks import race as race_benchmark
from benchmarks import rcnn as rcnn_benchmark
from benchmarks import scale as scale_benchmark
from benchmarks import sweep as sweep_benchmark
from benchmarks import video as video_benchmark
from benchmarks import yolo as yolo_benchmark
from benchmarks.timing import get_hardware
from limbwise.models.rcnn.config import RcnnNetworkConfig

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Model = Annotated[str | None, typer.Option(help="Default: train one briefly, once.")]
Images = Annotated[Path | None, typer.Option(help="Images for --model to score.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="key=value")]
AnimalRoot = Annotated[
    Path, typer.Argument(envvar="LIMBWISE_DATA", help="A data root that holds animals/flies/.")
]
_BACKBONE = RcnnNetworkConfig().backbone


@app.callback()
def describe_benchmarks() -> None:
    """Time Limbwise beside a baseline. `ratio` is the baseline's time over ours."""


@app.command("messages")
def run_messages(model: Model = None, images: Images = None, as_json: Json = False) -> None:
    """IDPR's dynamic programme against T x T lower-envelope transforms, on one thread."""
    _print_result(messages_benchmark.run(model, images), as_json)


@app.command("predict")
def run_predict(model: Model = None, images: Images = None, as_json: Json = False) -> None:
    """IDPR at one scale, from image files to predictions.json."""
    _print_result(predict_benchmark.run(model, images), as_json)


@app.command("all")
def run_all(as_json: Json = False) -> None:
    """Every stage and interface, small and large, cold and warm, with peak memory."""
    _print_result(breadth.run(), as_json)


@app.command("features")
def run_features(backbone: str = _BACKBONE, proposals: int = 2000, as_json: Json = False) -> None:
    """Region features from one shared map against warping each region."""
    _print_result(features_benchmark.run(backbone, proposals), as_json)


@app.command("rcnn")
def run_rcnn(backbone: str = _BACKBONE, as_json: Json = False) -> None:
    """Training and inference against torchvision's KeypointRCNN. `ratio` is the lower one."""
    _print_result(rcnn_benchmark.run(backbone), as_json)


@app.command("race")
def run_race(
    root: Annotated[Path, typer.Argument(help="A data root that holds coco/.")],
    fraction: Annotated[float, typer.Option(help="Of the steps of rcnn-coco.")] = 0.25,
    as_json: Json = False,
) -> None:
    """Accuracy against KeypointRCNN, which trains for as long as our steps take."""
    _print_result(race_benchmark.run(root, fraction), as_json)


@app.command("video")
def run_video(
    root: AnimalRoot,
    peer_python: Annotated[Path, typer.Option(help="The Python of an environment with sleap-nn.")],
    directory: Annotated[Path, typer.Option(help="Keeps the trained models.")] = Path("runs/video"),
    as_json: Json = False,
) -> None:
    """Tracking two flies against sleap-nn, which trains for as long as our networks do."""
    _print_result(video_benchmark.run(root, peer_python, directory), as_json)


@app.command("labelling")
def run_labelling(
    root: AnimalRoot,
    overrides: Overrides = None,
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """The error after labelling 20 suggested frames, against 20 random ones."""
    _print_result(labelling_benchmark.run(root, seed, overrides or []), as_json)


@app.command("latency")
def run_latency(
    recipe: str,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """A two-stage R-CNN's time per image for detection, and per instance for keypoints."""
    _print_result(latency_benchmark.run(recipe, overrides or []), as_json)


@app.command("feeding")
def run_feeding(
    overrides: Overrides = None,
    recipe: Annotated[list[str] | None, typer.Option(help="Default: the two large ones.")] = None,
    as_json: Json = False,
) -> None:
    """The fraction of the time in which training keeps a GPU busy."""
    if not torch.cuda.is_available():
        raise typer.BadParameter("this benchmark needs a GPU")
    recipes = recipe or feeding_benchmark.RECIPES
    _print_result(feeding_benchmark.run(recipes, overrides or []), as_json)


@app.command("pipeline")
def run_pipeline(
    recipe: str,
    directory: Annotated[Path, typer.Argument(help="For the model and the cached stages.")],
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """The time of each stage of a recipe, without Ray or MLflow."""
    _print_result(pipeline_benchmark.run(recipe, overrides or [], directory), as_json)


@app.command("yolo")
def run_yolo(
    model: Annotated[Path, typer.Argument(help="An R-CNN's directory.")],
    images: Annotated[Path, typer.Argument(help="A directory of JPEG files.")],
    peer_python: Annotated[Path, typer.Option(help="A Python that has Ultralytics.")],
    weights: Annotated[str, typer.Option(help="Default: random ones.")] = "yolo26s-pose.yaml",
    batch_size: Annotated[list[int] | None, typer.Option(help="Default: 1 and 32.")] = None,
    as_json: Json = False,
) -> None:
    """Prediction against YOLO26s-pose. `ratio` is against its fastest batch size."""
    result = yolo_benchmark.run(model, images, peer_python, weights, batch_size or (1, 32))
    _print_result(result, as_json)


@app.command("sweep")
def run_sweep(as_json: Json = False) -> None:
    """A sweep of T and C against the same twelve trials as separate runs."""
    _print_result(sweep_benchmark.run(), as_json)


@app.command("overhead")
def run_overhead(as_json: Json = False) -> None:
    """Training through Ray and MLflow against the same loop under bare torchrun."""
    _print_result(overhead_benchmark.run(), as_json)


@app.command("scale")
def run_scale(as_json: Json = False) -> None:
    """Checking and predicting on a large input against ten times a tenth of it."""
    _print_result(scale_benchmark.run(), as_json)


def _print_result(result: dict[str, object], as_json: bool) -> None:
    result = {**result, "hardware": get_hardware()}
    print(json.dumps(result) if as_json else yaml.safe_dump(result, sort_keys=False))


if __name__ == "__main__":
    app()
