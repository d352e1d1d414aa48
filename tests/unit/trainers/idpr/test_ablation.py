from pathlib import Path
from unittest import mock

import numpy as np

import limbwise
from limbwise.trainers.idpr.ablation import create_ablations
from limbwise.trainers.svm.structured import create_hand_set_tree

STORED = Path(__file__).parents[3] / "stored"


def test_variants_reuse_the_score_maps_of_an_image_but_not_of_another():
    model = limbwise.load(STORED / "idpr-dense-v2")
    image = model.decode_image(STORED / "scene.png")
    images = [image, image[::-1].copy()]
    expected_scores = [model.predict(image, min_score=-np.inf)[0].score for image in images]
    trees = {"same": model.tree, "hand_set": create_hand_set_tree(model.tree.relations)}
    variants = create_ablations(trees, model)

    extractor = model.extractor
    for image, expected in zip(images, expected_scores, strict=True):
        with mock.patch.object(
            extractor, "extract_pyramids", wraps=extractor.extract_pyramids
        ) as extract_pyramids:
            scores = {
                name: variant.predict(image, min_score=-np.inf)[0].score
                for name, variant in variants.items()
            }
        assert extract_pyramids.call_count == 1
        assert (scores["unary_only"], scores["same"]) == (1, expected)
        assert scores["hand_set"] != expected
