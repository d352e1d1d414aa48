"""Search spaces, and the stages that trials reuse."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import limbwise
from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.recipes.loading import load_recipe
from limbwise.recipes.variation import create_trial_recipe, get_trial_values, validate_search_space
from limbwise.runtime.cache import StageCache
from limbwise.runtime.executor import LocalExecutor
from limbwise.trainers.run import MemoryLog, Run
from tests.helpers import LEARNING, TINY, TINY_RCNN, run_pipeline


def test_an_override_changes_adds_and_drops_searched_keys():
    overrides = ["svm.ranking_c=[5]", "types=null", "svm.views={low: 10, high: 99}", "seed=[1, 2]"]
    recipe = load_recipe(
        "sweep-types",
        ["search.algorithm=random", *(f"search.space.{override}" for override in overrides)],
    )
    assert validate_search_space(recipe, recipe.search)[1] == ["svm.views", "seed"]
    point = {"svm.ranking_c": 0, "svm.views": 17, "seed": 1}
    assert get_trial_values(recipe, recipe.search, point) == {
        "svm.ranking_c": 5,
        "svm.views": 17,
        "seed": 2,
    }
    assert create_trial_recipe(recipe, recipe.search, point).svm.views == 17


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search.space.training.stpes=[1]", r"Did you mean training\.steps"),
        ("search.space.types=[2, 0]", "types: Input should be greater"),
        ("search.space.types=[]", "at least 1 item"),
        ("search.space.svm.c={low: 1, high: 2}", "a grid needs a list"),
        ("search.space.data.validation=[0.1, 0.2]", "same in every trial"),
        ("search.space.data.sources.coco.test=[val, train]", "same in every trial"),
        ("search.space.data.sources=[{a: {path: a}}, {b: {path: b}}]", "same in every trial"),
        ("search.objective.pcq=1", "objective names pcq"),
        ("search.objective.apk=1", "give no apk"),
        ("search=null", "nothing to search"),
    ],
)
def test_an_invalid_search_is_rejected_before_ray_starts(override, message, tmp_path):
    with pytest.raises(limbwise.LimbwiseError, match=message):
        limbwise.sweep("demo-types", ["data.scenes=20", override], home=tmp_path)


def test_pausing_at_rungs_gives_the_weights_of_an_uninterrupted_run(tmp_path):
    pipeline = PipelineFactory(tmp_path).build(
        load_recipe("demo-rcnn", [*TINY_RCNN, "training.steps=12"])
    )
    uninterrupted, paused = (
        Run(LocalExecutor(), StageCache(tmp_path / name), MemoryLog(), tmp_path / name)
        for name in "ab"
    )
    assert {"person_ap", "apk", "action_map"} <= pipeline.preview(
        replace(paused, budgets=(0.25,))
    ).keys()
    files = (
        pipeline.train_network(uninterrupted),
        pipeline.train_network(replace(paused, budgets=(0.25, 1))),
    )
    torch.testing.assert_close(*map(load_file, files), rtol=0, atol=0)
    assert files[0].parent.name == files[1].parent.name
    first, restored, *_ = paused.log.history["network/examples_per_second"]
    assert first == restored


@pytest.mark.slow
def test_another_t_refits_only_the_type_heads_and_they_are_as_good(trained, tmp_path):
    scores, first = trained
    before = {directory.name for directory in first.cache.root.glob("network-*")}
    overrides = [
        *TINY,
        *LEARNING,
        "refit={trunk_types: 3, views: 400}",
        "types=5",
        "svm.max_rounds=2",
    ]
    refitted, run = run_pipeline(tmp_path, overrides, cache=first.cache.root)
    assert {directory.name for directory in first.cache.root.glob("network-*")} == before
    assert limbwise.load(run.model_directory).tree.relations.counts.max() == 5
    assert refitted["ablation"]["hand_set"]["pcp"] > scores["ablation"]["hand_set"]["pcp"] - 1
    assert refitted["pcp"] > refitted["ablation"]["springs_only"]["pcp"] + 1
