"""Recognising a data set by its files, and reading its splits."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from limbwise.data.formats.registry import detect_format
from limbwise.data.label_checks import check_boxes, mask_outside_keypoints, note_repeated_images
from limbwise.data.parsing.paths import create_path_resolver
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.media.sources import ImageFile, VideoFrame
from limbwise.structures.sample import Instance, LabelConvention, Sample, Split

Role = Literal["train", "validation", "test"]
_ROLE_WORDS: dict[Role, str] = {
    "train": "train(ing)?",
    "validation": "val(id(ation)?)?",
    "test": "test(ing)?",
}


class DatasetReader:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise LimbwiseError(
                f"{path} does not exist. Check the path (in a recipe: data.root and data.path)."
            )
        self.format, self.path, self.splits = detect_format(path.absolute())

    def get_label_convention(self, context: ReadContext) -> LabelConvention:
        return context.labels if self.format.one_pose else "person"

    def find_split_for_role(self, role: Role) -> str | None:
        """Match `role` against the split names. A name that states no role is for training."""

        def find_matches(role: Role, pattern: str) -> list[str]:
            words = re.compile(pattern.format(_ROLE_WORDS[role]), re.IGNORECASE)
            return [name for name in self.splits if words.search(name)]

        word_pattern = "(?<![a-z]){}(?![a-z])"
        matches = find_matches(role, "^{}$") or find_matches(role, word_pattern)
        if role == "train" and not matches:
            held_out = find_matches("validation", word_pattern) + find_matches("test", word_pattern)
            matches = [name for name in self.splits if name not in held_out]
        if len(matches) > 1:
            raise LimbwiseError(
                f"{self.path} has several splits that may be for {role}: {', '.join(matches)}. "
                f"Name one with data.splits.{role}, or --split."
            )
        return matches[0] if matches else None

    def find_split(self, split: str | None) -> str:
        """`split` is a name or a role. None selects test, else validation, else train."""
        if split in self.splits:
            return str(split)
        roles = [
            role
            for role, words in _ROLE_WORDS.items()
            if re.fullmatch(words, (split or role).lower())
        ]
        if name := next(filter(None, map(self.find_split_for_role, reversed(roles))), None):
            return name
        raise LimbwiseError(
            f"{self.path} has no split '{split}'. It has: {', '.join(self.splits)}."
        )

    def read(self, split: str | None, context: ReadContext) -> Split:
        """`split` is a name or a role. Invalid records are added to `context.problems`."""
        split = self.find_split(split)
        origin = f"{self.path}: the {split} split"
        problem_count = len(context.problems)
        samples, skeleton = self.format.read_split(self.path, split, context)
        if not samples and len(context.problems) == problem_count:
            context.problems.append(f"{origin} lists no images.")
        resolve_path = create_path_resolver()
        samples = [_resolve_source(sample, resolve_path) for sample in samples]
        if context.renames:
            samples = [_rename_actions(sample, context.renames) for sample in samples]
        with context.collect_notes(origin) as notes:
            samples = [mask_outside_keypoints(sample, notes) for sample in samples]
            if not self.format.one_pose:
                note_repeated_images(samples, notes)
            check_boxes(samples, origin, context, notes)
        return Split(samples, skeleton)


def _resolve_source(sample: Sample, resolve_path: Callable[[Path], Path]) -> Sample:
    source = sample.source
    if isinstance(source, ImageFile | VideoFrame):
        path = resolve_path(source.path)
        if path != source.path:
            return replace(sample, source=replace(source, path=path))
    return sample


def _rename_actions(sample: Sample, renames: Mapping[str, str]) -> Sample:
    def rename_instance(instance: Instance) -> Instance:
        if not instance.actions:
            return instance
        actions = frozenset(renames.get(name, name) for name in instance.actions)
        return replace(instance, actions=actions)

    return replace(sample, instances=tuple(map(rename_instance, sample.instances)))
