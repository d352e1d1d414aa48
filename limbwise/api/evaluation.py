"""Scoring a model or a file of predictions on a data set."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from limbwise.api.home import AnyPath
from limbwise.data.dataset import DatasetReader
from limbwise.data.read_context import ReadContext
from limbwise.data.results.reader import read_people, read_poses
from limbwise.data.validation import validate_images
from limbwise.errors import LimbwiseError
from limbwise.evaluation.scoring import Evaluation, LabelledSplit, Predictions, score_predictions
from limbwise.structures.person import Person, create_person_from_pose
from limbwise.structures.sample import LabelConvention, Sample, split_by_pose

if TYPE_CHECKING:
    from limbwise.models.base import Model


def evaluate(
    dataset: AnyPath,
    *,
    model: AnyPath | None = None,
    predictions: AnyPath | None = None,
    split: str | None = None,
    labels: LabelConvention | None = None,
    category: str | None = None,
    home: AnyPath | None = None,
) -> dict[str, Any]:
    """Every score that the data set's labels allow, by default on `test`, or else on `val`.

    Without either, a model is scored on the images that it was not trained on. `labels` is for
    LSP and FLIC. It defaults to the model's convention, and otherwise to `observer`.
    """
    if (model is None) == (predictions is None):
        raise LimbwiseError("Give either a model (--model) or predictions (--predictions).")
    if labels not in (None, *get_args(LabelConvention)):
        raise LimbwiseError(f"Labels are {' or '.join(get_args(LabelConvention))}, not '{labels}'.")
    reader = DatasetReader(Path(dataset).expanduser())
    if model is None:
        context = ReadContext(labels or "observer", category)
        evaluation = _evaluate_file(reader, split, context, Path(str(predictions)).expanduser())
        extra = {}
    else:
        from limbwise.api.references import load  # A file of predictions needs no torch.
        from limbwise.evaluation.model_evaluation import count_training_overlap, evaluate_model

        loaded_model = load(model, home=home)
        context = create_read_context([loaded_model], labels, category)
        labelled_split = read_held_out_split(reader, split, context, [loaded_model])
        evaluation = evaluate_model(loaded_model, labelled_split)
        overlap = count_training_overlap(
            loaded_model.description.provenance, labelled_split.samples
        )
        extra = {"training_overlap": overlap}
    if not evaluation.totals:
        raise LimbwiseError(
            f"{reader.path} labels none of the tasks or actions that were predicted."
        )
    return evaluation.summarise() | extra | {"notes": context.notes}


def create_read_context(
    models: Sequence["Model"], labels: LabelConvention | None = None, category: str | None = None
) -> ReadContext:
    """A context that reads labels in the convention, category and action names of `models`."""
    descriptions = [model.description for model in models]
    # Person-centric poses can be converted to observer-centric ones, but not the reverse.
    is_observer = any(description.labels == "observer" for description in descriptions)
    categories = (
        description.recipe.get("data", {}).get("category") for description in descriptions
    )
    action_renames: dict[str, str] = {}
    for description in descriptions:
        action_renames |= getattr(description, "action_renames", {})
    return ReadContext(
        labels or ("observer" if is_observer else "person"),
        category or next(filter(None, categories), None),
        action_renames,
    )


def read_held_out_split(
    reader: DatasetReader, split: str | None, context: ReadContext, models: Sequence["Model"]
) -> LabelledSplit:
    """The named split. By default, never a training split's images that a model was trained on."""
    labelled_split = read_split(reader, split, context)
    if (
        split is not None
        or reader.find_split_for_role("test")
        or reader.find_split_for_role("validation")
    ):
        return labelled_split
    provenances = [model.description.provenance for model in models]
    trained = {digest for provenance in provenances for digest in provenance.train}
    held_out = [sample for sample in labelled_split.samples if sample.digest not in trained]
    if not all(provenance.complete for provenance in provenances):
        cause = "the model does not record which images it was trained on"
    elif not held_out:
        cause = "all of its images were trained on"
    elif len(held_out) == len(labelled_split.samples):
        return labelled_split
    else:
        context.add_note(
            f"{len(labelled_split.samples) - len(held_out)} images were trained on and left out."
        )
        return replace(
            labelled_split, name=f"held-out images of {labelled_split.name}", samples=held_out
        )
    raise LimbwiseError(
        f"{reader.path} has no test or validation split, and {cause}. Give other data, or score "
        f"this split anyway with --split {labelled_split.name}."
    )


def read_split(
    reader: DatasetReader, split: str | None, context: ReadContext, check_images: bool = True
) -> LabelledSplit:
    name = reader.find_split(split)
    samples, skeleton = reader.read(name, context)
    if check_images:
        samples = validate_images({name: samples}, context)[name]
    context.raise_problems()
    if reader.format.one_pose and len(pose_samples := split_by_pose(samples)) < len(samples):
        context.add_note(
            f"{len(samples) - len(pose_samples)} images have no labelled pose and are left out."
        )
        samples = pose_samples
    if not samples:
        raise LimbwiseError(f"{reader.path} has no labelled images in the split '{name}'.")
    return LabelledSplit(name, samples, skeleton, reader.get_label_convention(context))


def _evaluate_file(
    reader: DatasetReader, split: str | None, context: ReadContext, path: Path
) -> Evaluation:
    labelled_split = read_split(reader, split, context, check_images=False)
    samples = labelled_split.samples
    skeleton = labelled_split.skeleton
    if reader.format.one_pose and skeleton:
        all_samples = (s for name in reader.splits for s in reader.read(name, context).samples)
        poses = read_poses(path, samples, skeleton, all_samples, notes=context.notes)
        people = [
            [] if np.isnan(pose).all() else [create_person_from_pose(skeleton, pose, 1)]
            for pose in poses
        ]
        return score_predictions(labelled_split, Predictions(people))
    people = read_people(path, samples, skeleton, notes=context.notes)
    all_people = list(chain.from_iterable(people))
    has_keypoints = any(len(person.keypoints) for person in all_people)
    actions = _select_actions(samples, all_people, path)
    is_tracked = has_keypoints and all(person.track_id is not None for person in all_people)
    predictions = Predictions(
        people, has_keypoints or not all_people, actions, tracked=people if is_tracked else None
    )
    return score_predictions(labelled_split, predictions)


def _select_actions(samples: Sequence[Sample], people: list[Person], path: Path) -> list[str]:
    """A file that predicts actions is scored on all that are labelled."""
    predicted = {action for person in people for action in person.actions}
    labelled = {
        action for sample in samples for person in sample.people for action in person.actions or ()
    }
    extra = ", ".join(sorted(predicted - labelled))
    missing = ", ".join(sorted(labelled - predicted))
    if extra and missing:
        raise LimbwiseError(
            f"{path} names actions that the data set does not ({extra}) and lacks others "
            f"({missing}). Rename them in the file, or score the model itself, which knows how "
            "its actions were renamed."
        )
    return sorted(labelled) if predicted else []
