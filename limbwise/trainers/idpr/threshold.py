"""The score that separates IDPR's poses on instances from its poses on background."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from limbwise.evaluation.scoring import Evaluation
from limbwise.models.idpr.model import IdprModel
from limbwise.models.tree.model import TreeModel
from limbwise.runtime.batching import iterate_image_batches
from limbwise.runtime.executor import Pool
from limbwise.runtime.sharding import map_shards
from limbwise.structures.sample import Sample
from limbwise.trainers.idpr.crops import mask_people

_MAX_NEGATIVES = 200
_FALSE_PERCENTILE = 90
_TRUE_PERCENTILE = 1


def fit_threshold(
    pool: Pool[IdprModel], tree: TreeModel, validation: Evaluation, negatives: Sequence[Sample]
) -> float:
    """Midway between high false scores and low true ones, but above 90% of the false ones.

    A validation image's best poses, as many as it has instances, are true. Its next pose is
    false, and so is the best pose of each of `negatives`, which `pool` finds with `tree`.
    """
    task = partial(_score_backgrounds, tree)
    false_scores = map_shards(pool, task, negatives[:_MAX_NEGATIVES], "Choosing the threshold")
    true_scores = []
    for sample, people in zip(validation.split.samples, validation.predictions.people, strict=True):
        scores = [person.score for person in people]
        instance_count = len(sample.people)
        true_scores += scores[:instance_count]
        false_scores += scores[instance_count : instance_count + 1]
    high_false = np.percentile(false_scores, _FALSE_PERCENTILE)
    low_true = np.percentile(true_scores, _TRUE_PERCENTILE)
    return float(max(high_false, (high_false + low_true) / 2))


def _score_backgrounds(tree: TreeModel, model: IdprModel, samples: Sequence[Sample]) -> list[float]:
    variant = model.create_variant(tree=tree)
    images = (mask_people(sample.read_image(), sample) for sample in samples)
    return [
        people[0].score
        for batch in iterate_image_batches(images)
        for people in variant.predict_batch(batch, max_people=1, min_score=-np.inf)
    ]
