"""Moving the `champion` alias, on images that neither model was trained or tested on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from limbwise.api.comparison import compute_scorecard, read_report_file, read_scorecard
from limbwise.api.evaluation import create_read_context, read_split
from limbwise.api.home import AnyPath, resolve_home
from limbwise.api.references import load
from limbwise.data.dataset import DatasetReader
from limbwise.data.read_context import ReadContext
from limbwise.data.validation import validate_images
from limbwise.errors import LimbwiseError
from limbwise.evaluation.bootstrap import Score
from limbwise.evaluation.comparison import compare_scores
from limbwise.evaluation.objective import Objective, create_default_objective
from limbwise.evaluation.scorecard import SCORECARD_FILE, Scorecard
from limbwise.evaluation.scoring import LabelledSplit
from limbwise.evaluation.stored_split import SPLIT_FILE, parse_split
from limbwise.experiments import registry
from limbwise.experiments.store import TrackingStore
from limbwise.models.base import Model, Provenance
from limbwise.structures.sample import compute_content_digest

_ERROR_HINT = "Give images that neither was trained on with --on DATASET, or decide with --force."


@dataclass(frozen=True)
class Promotion:
    promoted: bool
    champion: str
    """The reference of the champion after the decision."""
    reason: str
    scores: dict[str, list[Score]]
    """The old champion's and the challenger's, if they were compared."""
    split: str | None = None
    images: int = 0
    excluded_images: int = 0
    """Those of the split that either model was trained or tested on, or may have been."""


def promote(
    model: str,
    *,
    metric: str | None = None,
    on: AnyPath | None = None,
    split: str | None = None,
    force: bool = False,
    home: AnyPath | None = None,
) -> Promotion:
    """Make the model its name's `champion`, if it outperforms the current one on validation."""
    home = resolve_home(home)
    if split and not force:
        if "test" in split.lower() or "train" in split.lower():
            raise LimbwiseError(
                f"Test labels and training labels choose nothing, and --split is '{split}'. "
                "Name a validation split, or leave --split out."
            )
        if on is None and split.lower() not in ("val", "validation"):
            raise LimbwiseError(f"--split {split} needs --on DATASET.")
    challenger = registry.get_registered_version(registry.find_entry(TrackingStore(home), model))
    champion = registry.get_champion(challenger)
    if champion is None:
        promotion = Promotion(True, challenger.reference, "There was no champion.", {})
    elif champion.version == challenger.version:
        promotion = Promotion(True, challenger.reference, "It was the champion already.", {})
    elif force:
        promotion = Promotion(True, challenger.reference, "It was forced.", {})
    else:
        names = [champion.reference, challenger.reference]
        promotion = _decide_promotion(names, *_score_on_validation(names, on, split, home), metric)
    if promotion.promoted:
        registry.set_champion_alias(challenger)
    return promotion


def _decide_promotion(
    names: Sequence[str],
    scorecards: Sequence[Scorecard],
    split: str,
    excluded_count: int,
    metric: str | None,
) -> Promotion:
    """`names` and `scorecards` are the champion's, then the challenger's."""
    scores, _ = compare_scores(scorecards)
    image_count = len(scorecards[0].image_paths)
    if metric is not None and metric not in scores:
        raise LimbwiseError(f"--metric: both models have {', '.join(scores)}, but not {metric}.")
    objective = (
        Objective({metric: 1}) if metric else create_default_objective(scorecards[0].metrics)
    )
    metric_names = objective.metric_names
    if missing := [name for name in metric_names if name not in scores]:
        is_better = False
        reason = f"It has no {missing[0]}, which the champion has. Choose a score with --metric."
    else:
        champion_value, challenger_value = (
            objective.compute_value({name: scores[name][index].value for name in metric_names})
            for index in (0, 1)
        )
        label = f"mean of {', '.join(metric_names)}" if len(metric_names) > 1 else metric_names[0]
        is_better = objective.sign * challenger_value > objective.sign * champion_value
        reason = (
            f"On {image_count} images of {split} its {label} is {challenger_value:.2f}, "
            f"and the champion's is {champion_value:.2f}."
        )
    if excluded_count:
        reason += f" {excluded_count} training or test images of either model were left out."
    return Promotion(
        is_better, names[is_better], reason, scores, split, image_count, excluded_count
    )


def _score_on_validation(
    names: Sequence[str], on: AnyPath | None, split: str | None, home: Path
) -> tuple[list[Scorecard], str, int]:
    """Both scorecards, the split's name, and how many of its images were excluded."""
    models = [load(name, home=home) for name in names]
    provenances = [_get_provenance(*pair, home) for pair in zip(names, models, strict=True)]
    test_digests = {digest for provenance in provenances for digest in provenance.test}
    excluded_digests = test_digests.union(*(provenance.train for provenance in provenances))
    if on is None:
        scorecards = [read_scorecard(name, "validation", home) for name in names]
        if scorecards[0].labels != scorecards[1].labels:
            raise LimbwiseError(
                f"The two models use different left/right conventions. {_ERROR_HINT}"
            )
        if (
            scorecards[0].fingerprint == scorecards[1].fingerprint
            and scorecards[0].metrics.keys() == scorecards[1].metrics.keys()
            and all(
                excluded_digests.isdisjoint(provenance.validation) for provenance in provenances
            )
        ):
            return scorecards, "validation", 0
        data = _read_latest_validation(names, home)
        is_validation_split = False
    else:
        data, is_validation_split = _read_dataset(
            Path(on).expanduser(), split, models, test_digests
        )

    samples = [sample for sample in data.samples if sample.digest not in excluded_digests]
    for provenance in provenances:
        if not (provenance.complete or is_validation_split):  # Only these are known to be unseen.
            held_out = set(provenance.validation)
            samples = [sample for sample in samples if sample.digest in held_out]
    if not any(sample.people for sample in samples):
        raise LimbwiseError(
            f"Each labelled image of {data.name} is, or may be, a training or test image of "
            f"{names[0]} or {names[1]}. {_ERROR_HINT}"
        )
    scorecards = [compute_scorecard(model, replace(data, samples=samples)) for model in models]
    return scorecards, data.name, len(data.samples) - len(samples)


def _get_provenance(name: str, model: Model, home: Path) -> Provenance:
    """Models of formats 1 and 2 record none, but their runs list the images that were scored."""
    provenance = model.description.provenance
    digests = {}
    for split in () if provenance.validation else ("validation", "test"):
        content = read_report_file(name, split, SCORECARD_FILE, home)
        paths = Scorecard.model_validate_json(content).image_paths if content else []
        digests[split] = tuple(compute_content_digest(p.read_bytes()) for p in paths if p.is_file())
    return provenance.model_copy(update=digests)


def _read_latest_validation(names: Sequence[str], home: Path) -> LabelledSplit:
    """The later version's validation split, which has the labels that were added or corrected."""
    for name in sorted(names, key=lambda name: -int(name.rpartition("/")[2])):
        if content := read_report_file(name, "validation", SPLIT_FILE, home):
            data = parse_split(content)
            samples = validate_images({data.name: data.samples}, ReadContext())[data.name]
            if [sample.digest for sample in samples] != [sample.digest for sample in data.samples]:
                raise LimbwiseError(
                    f"The validation images of {name} were moved or changed. "
                    "Give their data set with --on DATASET."
                )
            return data
    raise LimbwiseError(f"The two models were validated on different images. {_ERROR_HINT}")


def _read_dataset(
    path: Path, split: str | None, models: Sequence[Model], test_digests: set[str]
) -> tuple[LabelledSplit, bool]:
    """The split to score, and whether it is the data set's validation split."""
    reader = DatasetReader(path)
    context = create_read_context(models)
    name = (
        reader.find_split_for_role("validation")
        if split in (None, "val")
        else reader.find_split(split)
    )
    if name is not None:
        data = read_split(reader, name, context)
        if test_digests.isdisjoint(sample.digest for sample in data.samples):
            return data, name == reader.find_split_for_role("validation")
        if split is not None:  # As in rcnn-joint, which tests on COCO's `val`.
            raise LimbwiseError(
                f"Test labels choose nothing, and the split '{name}' of {path} holds test images "
                "of these models. Leave --split out to use their validation images."
            )
    data = read_split(reader, "train", context)
    return replace(data, name=f"the held-out part of {data.name}"), False
