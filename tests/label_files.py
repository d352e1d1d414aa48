"""Writers of small data sets in each format, for the readers' tests."""

import io
import json

import numpy as np
from PIL import Image

from limbwise.data.dataset import DatasetReader
from limbwise.data.read_context import ReadContext

WIDTH = 128
HEIGHT = 96
KITE_NAMES = ["tip", "left_wing", "tail", "right_wing"]
KITE_POSE = np.array([[32, 24], [16, 48], [32, 72], [48, 48]], float)
KITE_TRIPLES = np.insert(KITE_POSE, 2, 2, axis=1)
YOLO_BOX = "0.25 0.5 0.25 0.5"
YOLO_ROW = f"0 {YOLO_BOX} 0.25 0.25 2 0.125 0.5 2 0.25 0.75 2 0.375 0.5 2"
YOLO_SETTINGS = "kpt_shape: [4, 3]\nnames: {0: kite}\n"


def encode_blank_image():
    buffer = io.BytesIO()
    Image.new("L", (WIDTH, HEIGHT)).save(buffer, "PNG")
    return buffer.getvalue()


IMAGE = encode_blank_image()


def write_files(directory, contents):
    """`contents` maps relative paths to bytes, text, or values that are written as JSON."""
    for name, content in contents.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def build_coco(category=None, annotations=({}, {})):
    """One image per entry of `annotations`, which overrides a kite's values. None removes a key."""

    def merge_values(defaults, changes):
        return {key: value for key, value in (defaults | changes).items() if value is not None}

    kite = {"category_id": 1, "bbox": [16, 24, 32, 48], "keypoints": KITE_TRIPLES.ravel().tolist()}
    return {
        "images": [
            {"id": index, "file_name": f"{index}.png", "width": WIDTH, "height": HEIGHT}
            for index in range(len(annotations))
        ],
        "categories": [
            merge_values({"id": 1, "name": "kite", "keypoints": KITE_NAMES}, category or {})
        ],
        "annotations": [
            merge_values(kite | {"image_id": index}, changes)
            for index, changes in enumerate(annotations)
        ],
    }


def build_yolo_split(split, rows=(YOLO_ROW, YOLO_ROW)):
    """One image per entry of `rows`. None gives an image without a label file."""
    files = {f"images/{split}/{split}{index}.png": IMAGE for index in range(len(rows))}
    for index, row in enumerate(rows):
        if row is not None:
            files[f"labels/{split}/{split}{index}.txt"] = row
    return files


def build_xml_object(box, inner):
    """`box` is 0-based x1, y1, x2, y2."""
    corners = zip(("xmin", "ymin", "xmax", "ymax"), np.add(box, (1, 1, 0, 0)), strict=True)
    elements = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners)
    return f"<object>{inner}<bndbox>{elements}</bndbox></object>"


def read_data_set(path, split="train", **options):
    """The samples, the skeleton, and the `ReadContext` with the problems and notes."""
    context = ReadContext(**options)
    samples, skeleton = DatasetReader(path).read(split, context)
    return samples, skeleton, context


def count_labels(samples):
    """Images, instances of the subject, and labelled keypoints."""
    instances = [instance for sample in samples for instance in sample.people]
    poses = [instance.keypoints for instance in instances if instance.keypoints is not None]
    return len(samples), len(instances), sum(np.isfinite(pose[:, 0]).sum() for pose in poses)


def get_note(context, text):
    """The one note that contains `text`."""
    (note,) = [note for note in context.notes if text in note]
    return note


def get_noted_count(context, text):
    """The number of records in the note that contains `text`, or 0 if there is no such note."""
    notes = [note.partition(text)[2] for note in context.notes if text in note]
    return sum(int(note.partition(": ")[2].split()[0]) for note in notes)
