"""A format is one record and one registry entry."""

import numpy as np
import pytest

from limbwise.data.dataset import DatasetReader
from limbwise.data.formats.base import Format
from limbwise.data.formats.registry import FORMATS
from limbwise.errors import LimbwiseError
from limbwise.media.sources import ImageArray
from limbwise.structures.sample import Sample, Split
from tests.label_files import read_data_set


def list_splits(path):
    return [file.stem for file in path.glob("*.npy")]


def read_split(path, split, context):
    images = np.load(path / f"{split}.npy")
    return Split([Sample(index, ImageArray(image)) for index, image in enumerate(images)])


def test_a_registered_format_is_detected_and_named_in_the_error(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "npy", Format("npy", "SPLIT.npy", list_splits, read_split))
    with pytest.raises(LimbwiseError, match=r"is not a data set.*\(LabelMe\); SPLIT\.npy"):
        DatasetReader(tmp_path)
    np.save(tmp_path / "train.npy", np.zeros((3, 4, 6), np.uint8))
    samples, _, context = read_data_set(tmp_path)
    assert [sample.read_size() for sample in samples] == [(6, 4)] * 3
    assert context.problems + context.notes == []
