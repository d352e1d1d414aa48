"""A damaged saved model is rejected, in every format."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import limbwise
from limbwise.models.saved_model import read_model, write_model

STORED = Path(__file__).parents[2] / "stored"
OLD_MODELS = ["idpr-dense-v1", "idpr-dense-v2", "idpr-patch-v1", "rcnn-v1", "rcnn-v2"]


@pytest.fixture
def model_directory(tmp_path):
    write_model(tmp_path / "model", *read_model(STORED / "idpr-dense-v2"))
    return tmp_path / "model"


@pytest.mark.parametrize("name", OLD_MODELS)
def test_an_old_model_is_saved_again_with_checksums_and_the_same_content(name, tmp_path):
    description, tensors = read_model(STORED / name)
    write_model(tmp_path / name, description, tensors)
    stored = json.loads((tmp_path / name / "model.json").read_bytes())
    assert set(stored["checksums"]) == {"model.json", "weights.safetensors"}
    actual_description, actual_tensors = read_model(tmp_path / name)
    assert actual_description == description
    torch.testing.assert_close(actual_tensors, load_file(STORED / name / "weights.safetensors"))


@pytest.mark.parametrize("byte", [b"\x00", b"\xff"])
def test_overwritten_weights_are_rejected(model_directory, byte):
    path = model_directory / "weights.safetensors"
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(byte * 2**16)
    with pytest.raises(limbwise.LimbwiseError, match=r"weights\.safetensors does not match"):
        limbwise.load(model_directory)


@pytest.mark.parametrize(
    "change",
    [{"labels": "changed"}, {"format_version": 2}, {"format_version": "3"}, {"checksums": None}],
)
def test_a_changed_description_is_rejected(model_directory, change):
    path = model_directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(limbwise.LimbwiseError, match="damaged"):
        limbwise.load(model_directory)


def test_a_reformatted_description_is_accepted(tmp_path):
    write_model(tmp_path / "model", {"z": "é", "a": [1e-7, float("inf")]}, {"x": torch.ones(1)})
    path = tmp_path / "model/model.json"
    text = json.dumps(json.loads(path.read_bytes()), indent=4, sort_keys=True)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert read_model(tmp_path / "model")[0] == {"z": "é", "a": [1e-7, None]}


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize(
    ("name", "tensor"), [("idpr-dense-v1", "network.part_head.bias"), ("rcnn-v2", "svm_person")]
)
def test_non_finite_weights_are_rejected_in_old_formats(tmp_path, name, tensor, value):
    directory = shutil.copytree(STORED / name, tmp_path / name)
    tensors = load_file(STORED / name / "weights.safetensors")
    tensors[tensor] = torch.full_like(tensors[tensor], value)
    save_file(tensors, directory / "weights.safetensors")
    with pytest.raises(limbwise.LimbwiseError, match=f"{tensor} .* non-finite"):
        limbwise.load(directory)
