"""What `limbwise models` prints."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from limbwise.cli.output import print_table

if TYPE_CHECKING:
    from limbwise.experiments.listing import ModelVersion


def print_models(versions: Sequence["ModelVersion"]) -> None:
    if not versions:
        print("No models are registered. Run `limbwise demo` or `limbwise train`, or set --home.")
        return
    splits = list(dict.fromkeys(split for version in versions for split in version.scores))
    print_table(
        ["Name", "Version", "Aliases", *(f"Scores on {split}" for split in splits)],
        (
            [
                version.name,
                version.version,
                ", ".join(version.aliases),
                *(_format_scores(version.scores.get(split, {})) for split in splits),
            ]
            for version in versions
        ),
    )
    print("Refer to a model as models:/NAME/VERSION, models:/NAME/latest or models:/NAME@ALIAS.")


def _format_scores(scores: Mapping[str, float]) -> str:
    from limbwise.evaluation.metrics.registry import METRICS  # It would slow `--help`.

    return "\n".join(f"{METRICS[name].label} {value:.2f}" for name, value in scores.items())
