"""The whole of IDPR prediction: loading, decoding, both mirror images, the tree and the file."""

import tempfile
from functools import partial
from pathlib import Path

import limbwise
from benchmarks.subjects import load_idpr_subject
from benchmarks.timing import measure_best_seconds
from limbwise.media.images import read_image_size
from limbwise.models.idpr.extractor import PyramidConfig

_IMAGE_COUNT = 500
_OCTAVES = PyramidConfig(levels_per_octave=1)


def run(reference: str | None, images: Path | None) -> dict[str, object]:
    """`images_per_second` is at one scale, and the baseline is the model's configured pyramid."""
    model, paths, name = load_idpr_subject(reference, images)
    paths = paths[-_IMAGE_COUNT:]
    description = model.description
    with tempfile.TemporaryDirectory() as temporary_directory:
        original_directory = Path(temporary_directory, "original")
        single_scale_directory = Path(temporary_directory, "single-scale")
        output_directory = Path(temporary_directory, "output")
        model.save(original_directory)
        inference = description.inference.model_copy(update={"pyramid": _OCTAVES, "views": ()})
        model.description = description.model_copy(update={"inference": inference})
        model.save(single_scale_directory)
        predict = partial(limbwise.predict, inputs=paths, out=output_directory, overlays=False)
        predict(single_scale_directory, inputs=paths[:4])
        seconds, overlay_seconds, baseline_seconds = measure_best_seconds(
            partial(predict, single_scale_directory),
            partial(predict, single_scale_directory, overlays=True),
            partial(predict, original_directory),
            rounds=2,
        )
    sizes = description.base_scale, description.person_pixels
    level_count = sum(
        len(_OCTAVES.compute_scales(max(read_image_size(path)), *sizes)) for path in paths
    )
    return {
        "images_per_second": round(len(paths) / seconds, 1),
        "with_overlays": round(len(paths) / overlay_seconds, 1),
        "with_the_models_own_pyramid": round(len(paths) / baseline_seconds, 1),
        "ratio": round(baseline_seconds / seconds, 2),
        "baseline_seconds": round(baseline_seconds, 2),
        "seconds": round(seconds, 2),
        "images": len(paths),
        "levels_per_image": round(level_count / len(paths), 2),
        "network": name,
    }
