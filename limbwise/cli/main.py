"""The entry point, and the commands that train and compare models."""

import shlex
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import limbwise
from limbwise.api.home import resolve_home
from limbwise.cli.data_commands import data_app
from limbwise.cli.inference_commands import inference_app
from limbwise.cli.model_table import print_models
from limbwise.cli.options import (
    MODEL_HELP,
    CategoryOption,
    DatasetArgument,
    DatasetOption,
    HomeOption,
    JsonOption,
    OverridesArgument,
    StorageOption,
    run_training_command,
)
from limbwise.cli.output import (
    print_comparison,
    print_evaluation,
    print_json,
    print_sweep,
    print_training,
)
from limbwise.errors import redact_credentials

app = typer.Typer(
    help=limbwise.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(inference_app)
app.add_typer(data_app, name="data")


def _print_version(requested: bool) -> None:
    if requested:
        print(f"limbwise {version('limbwise')}")
        raise typer.Exit


@app.callback()
def set_common_options(
    context: typer.Context,
    home: HomeOption = None,
    as_json: JsonOption = False,
    show_version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    # --home and --json may also come before the command's name.
    defaults = {"home": home, "as_json": as_json}
    context.default_map = {
        str(context.invoked_subcommand): defaults
        | dict.fromkeys(("check", "convert", "fetch"), defaults)
    }


@app.command("demo")
def run_demo(
    home: HomeOption = None, storage: StorageOption = None, as_json: JsonOption = False
) -> None:
    """Train, evaluate and register one model of each method on generated scenes."""
    with run_training_command():
        idpr = limbwise.train("demo-idpr", home=home, storage=storage)
        rcnn = limbwise.train("demo-rcnn", home=home, storage=storage)
    if as_json:
        return print_json({**vars(idpr), "rcnn": rcnn})
    print_training(idpr)
    print_training(rcnn)


@app.command("train")
def run_train(
    recipe: Annotated[str, Argument(help="A built-in name, such as idpr-lsp, or a YAML file.")],
    overrides: OverridesArgument = None,
    home: HomeOption = None,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train, evaluate and register a model."""
    with run_training_command(recipe):
        result = limbwise.train(recipe, overrides or (), home=home, storage=storage)
    if as_json:
        return print_json(result)
    print_training(result)


@app.command("sweep")
def run_sweep(
    recipe: Annotated[str, Argument(help="A recipe with a search section, such as sweep-types.")],
    overrides: OverridesArgument = None,
    home: HomeOption = None,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search over recipe keys, and register the best model."""
    with run_training_command(recipe):
        result = limbwise.sweep(recipe, overrides or (), home=home, storage=storage)
    if as_json:
        return print_json(result)
    print_sweep(result)


@app.command("submit")
def run_submit(
    cluster: Annotated[str, Argument(help="A cluster file, or a Ray dashboard's address.")],
    command: Annotated[list[str] | None, Argument(metavar="-- COMMAND...")] = None,
    job_id: Annotated[
        str | None, Option(help="The job's id. Without a command, follow that earlier job.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a command on a cluster, as a Ray job."""
    arguments = [*["--json"] * as_json, *command] if command else []
    result = limbwise.submit(cluster, arguments, job_id=job_id)
    if result is not None:
        print_json(result)


@app.command("doctor")
def run_doctor(
    home: HomeOption = None, storage: StorageOption = None, as_json: JsonOption = False
) -> None:
    """Check every node's devices, shared memory, storage, tracking server and network."""
    checks = limbwise.doctor(home=home, storage=storage)
    if as_json:
        print_json({"checks": checks})
    else:
        for check in checks:
            outcome = "ok" if check.passed else "FAILED"
            print(f"{outcome:<6} {check.node} {check.name}: {check.detail}")
    if not all(check.passed for check in checks):
        raise typer.Exit(1)


@app.command("models")
def list_models(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """List the registered models with their versions, aliases and scores."""
    versions = limbwise.list_models(home=home)
    if as_json:
        return print_json({"models": versions})
    print_models(versions)


@app.command("compare")
def run_compare(
    models: Annotated[list[str], Argument(help=f"Two or more. {MODEL_HELP}")],
    on: DatasetOption = None,
    split: Annotated[
        str | None, Option(help="Default: validation; with --on, as for evaluate.")
    ] = None,
    out: Annotated[Path | None, Option(help="The HTML page. Default: in HOME/comparisons.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare models' scores, recipes and latency, with confidence intervals."""
    result = limbwise.compare(models, on=on, split=split, out=out, home=home)
    if as_json:
        return print_json(result)
    print_comparison(result)


@app.command("promote")
def run_promote(
    model: Annotated[str, Argument(help="A registered version, or its run.")],
    metric: Annotated[str | None, Option(help="Default: one score per task, averaged.")] = None,
    on: DatasetOption = None,
    split: Annotated[
        str | None, Option(help="A split of --on. Default: its validation images.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Promote it regardless of its score.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a model the champion, if it beats the current one on validation."""
    result = limbwise.promote(model, metric=metric, on=on, split=split, force=force, home=home)
    if as_json:
        print_json(result)
    elif result.promoted:
        print(f"{result.champion} is the champion. {result.reason}")
    if not result.promoted:
        sys.exit(f"{result.champion} stays the champion. {result.reason} --force overrides this.")


@app.command("evaluate")
def run_evaluate(
    dataset: DatasetArgument,
    model: Annotated[str | None, Option(help=MODEL_HELP)] = None,
    predictions: Annotated[Path | None, Option(help="COCO results JSON or an LSP .mat.")] = None,
    split: Annotated[str | None, Option(help="Default: test, else val.")] = None,
    labels: Annotated[
        Literal["observer", "person"] | None,
        Option(
            case_sensitive=False,
            help="LSP and FLIC: the left/right convention. Default: the model's, else observer.",
        ),
    ] = None,
    category: CategoryOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model, or a file of predictions."""
    scores = limbwise.evaluate(
        dataset,
        model=model,
        predictions=predictions,
        split=split,
        labels=labels,
        category=category,
        home=home,
    )
    if as_json:
        return print_json(scores)
    print_evaluation(scores)


@app.command("init")
def run_init(
    path: DatasetArgument,
    overrides: OverridesArgument = None,
    method: Annotated[
        str | None, Option(help="idpr or rcnn. Default: idpr for images of one boxed instance.")
    ] = None,
    out: Annotated[Path | None, Option(help="Default: the directory's name, with .yaml.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the whole recipe for a data set, to edit and train."""
    recipe_path = limbwise.init(
        path, overrides or (), method=method and method.lower(), out=out, home=home
    )
    if as_json:
        return print_json({"recipe": recipe_path})
    print(f"Wrote {recipe_path}. Train it with: limbwise train {shlex.quote(str(recipe_path))}")


@app.command("ui")
def run_ui(
    port: Annotated[int, Option(min=1, max=65535)] = 5000,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve the MLflow UI for this home, on this machine only."""
    from limbwise.experiments.store import TrackingStore

    command = TrackingStore(resolve_home(home)).create_ui_command(port)
    url = f"http://127.0.0.1:{port}"
    if as_json:
        print_json({"url": url})
    else:
        print(f"The UI will be at {url}. Stop it with Ctrl-C.")
    sys.stdout.flush()
    command()


def main() -> None:
    try:
        app()
    except (limbwise.LimbwiseError, OSError) as error:
        sys.exit(redact_credentials(f"Error: {error}"))
