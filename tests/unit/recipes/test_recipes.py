import pickle
from pathlib import Path

import pytest
import yaml
from ray import cloudpickle

from limbwise.errors import LimbwiseError
from limbwise.recipes import loading
from limbwise.recipes.loading import load_recipe
from limbwise.recipes.schema import get_recipe_schema, list_keys
from limbwise.trainers.registry import TRAINERS


def test_overrides_take_the_schemas_types():
    overrides = [
        "training.lr=1e-3",
        "types=[2, 3]",
        "data.root=2024 #1: a=b",
        "name=no",
        "inference.flip=False",
    ]
    recipe = load_recipe("idpr-lsp", [*overrides, "training.max_gradient_norm=null"])
    assert (recipe.training.lr, recipe.types, recipe.name) == (0.001, (2, 3), "no")
    assert recipe.data.root == Path("2024 #1: a=b")
    assert (recipe.inference.flip, recipe.training.max_gradient_norm) == (False, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_with_windows_encoding_extends_another(tmp_path, encoding):
    (tmp_path / "base.yaml").write_text("extends: demo-idpr\nseed: 7\n")
    text = "extends: base.yaml\n\ntraining:\n  lr: 1e-4\nsvm:\n  # views: 3\n"
    (tmp_path / "my run (1).yaml").write_text(text, encoding, newline="\r\n")
    recipe = load_recipe(tmp_path / "my run (1).yaml")
    demo = load_recipe("demo-idpr")
    assert (recipe.name, recipe.seed, recipe.training.lr) == ("my-run-1", 7, 1e-4)
    assert (recipe.training.steps, recipe.svm) == (demo.training.steps, demo.svm)


@pytest.mark.parametrize(
    "name", [path.stem for path in Path(loading.__file__).parent.glob("*.yaml")]
)
def test_a_resolved_recipe_loads_again(tmp_path, name):
    recipe = load_recipe(name)
    (tmp_path / "logged.yaml").write_text(yaml.safe_dump(recipe.model_dump(mode="json")))
    assert load_recipe(tmp_path / "logged.yaml") == recipe


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
@pytest.mark.parametrize("name", ["demo-types", "demo-lambda"])
def test_a_recipe_can_be_pickled(name, pickler):
    recipe = load_recipe(name)
    restored = pickle.loads(pickler.dumps(recipe))
    assert type(restored) is type(recipe)
    assert restored.model_dump() == recipe.model_dump()


def test_changing_the_network_kind_resets_its_defaults():
    assert load_recipe("demo-idpr", ["network.hidden=8", "network.kind=patch"]).network.hidden == 8


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.stpes=3", r"training\.stpes: unknown key\. Did you mean training\.steps\?"),
        ("lr=3", r"Did you mean training\.lr\?"),
        ("network.backbon=x", r"Did you mean network\.backbone\?"),
        ("sed=1", r"Did you mean seed\?"),
        (
            "epochs=10",
            r"Use training\.steps, .*steps = epochs \* training images / training\.batch",
        ),
        ("training.epochs=10", r"Use training\.steps"),
        ("maxiters=10", r"Use training\.steps"),
        ("batch=8", r"Use training\.batch_size"),
        ("lr0=0.01", r"Use training\.lr\."),
        ("imgsz=640", "Use person_pixels"),
        ("device=0", "CUDA_VISIBLE_DEVICES"),
        ("mosaic=1", r"mosaic: unknown key\. docs/recipes\.md lists the keys\.$"),
        ("training.foo=1", r"training\.foo: unknown key\. docs/recipes\.md lists the keys\.$"),
        ("network.hidden=4", r"network\.hidden: does not apply when network\.kind is dense"),
        ("network.kind=vit", "dense or patch"),
        ("types=0", "types: Input should be greater than or equal to 1"),
        ("training.lr=nan", r"training\.lr: .*finite"),
        ("name=a/b", "letters, digits"),
        ("seed", "key=value"),
        ("types=[1,", "not valid YAML"),
    ],
)
def test_an_invalid_override_gives_one_message(override, message):
    with pytest.raises(LimbwiseError, match=message) as raised:
        load_recipe("idpr-lsp", [override])
    assert "YAML" in message or "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "set twice"),
        ("extends: r.yaml", "extends itself"),
        ("", "key: value"),
        ("extends: lsp", "idpr-lsp"),
    ],
)
def test_an_invalid_file_is_explained(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(LimbwiseError, match=message):
        load_recipe(tmp_path / "r.yaml")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.sources.coco.wieght=2", r"Did you mean data\.sources\.coco\.weight\?"),
        ("data.sources.mine.weight=2", r"data\.sources\.mine\.path: this key is required"),
        ("network.regions=warp", "network: warped regions need keypoint_head: regression"),
        ("imgsz=640", r"Use inference\.image_pixels"),
        ("method=yolo", "idpr or rcnn"),
    ],
)
def test_an_invalid_rcnn_override_is_explained(override, message):
    with pytest.raises(LimbwiseError, match=message):
        load_recipe("rcnn-joint", [override])


@pytest.mark.parametrize(
    ("name", "expected_weights"),
    [
        ("pose", (0, 1, 0)),
        ("action", (0, 0, 1)),
        ("detection", (1, 0, 0)),
        ("detection-action", (1, 0, 1)),
        ("joint", (1, 1, 2)),
    ],
)
def test_the_papers_variants_are_built_in(name, expected_weights):
    assert tuple(load_recipe(f"rcnn-{name}").loss_weights.model_dump().values()) == expected_weights


def test_every_key_is_documented():
    page = (Path(__file__).parents[3] / "docs" / "recipes.md").read_text()
    keys = {key for method in TRAINERS for key in list_keys(get_recipe_schema(method))}
    leaves = [key for key in keys if not any(other.startswith(key + ".") for other in keys)]
    # These have the same keys as the documented sections.
    repeats = (
        "svm.augmentation.",
        "svm.pyramid.",
        "second_stage.augmentation.",
        "second_stage.training.",
    )
    leaves = [key for key in leaves if not key.startswith(repeats)]
    assert [key for key in leaves if f"`{key.replace('*', 'NAME')}`" not in page] == []
