"""The records of a COCO annotation file."""

import re
from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field, FiniteFloat

from limbwise.data.parsing.json_files import CaseInsensitiveModel

_INTEGER = re.compile(r"\s*[-+]?\d+\s*")


def _parse_identifier(value: Any) -> Any:
    """Read "7" as 7. Other strings stay: "1_23" and "12_3" are different ids."""
    return int(value) if isinstance(value, str) and _INTEGER.fullmatch(value) else value


def _parse_track_id(value: Any) -> int | str | None:
    """A value that is not an id is read as None, so that it does not invalidate the annotation."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return _parse_identifier(value) if type(value) in (int, str) and value != "" else None


def _flatten_keypoints(value: Any) -> Any:
    """Accept rows of x, y, visibility, or of x, y, instead of one flat list."""
    if isinstance(value, list) and all(
        isinstance(row, list) and len(row) in (2, 3) for row in value
    ):
        return [
            number
            for row in value
            for number in (row if len(row) == 3 else [*row, 0 if row == [0, 0] else 2])
        ]
    return value


Identifier = Annotated[int | str, BeforeValidator(_parse_identifier)]
TrackId = Annotated[int | str | None, BeforeValidator(_parse_track_id)]
BoxXywh = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
_NULL_IS_EMPTY = BeforeValidator(lambda value: value or [])


class CocoImage(CaseInsensitiveModel):
    id: Identifier
    file_name: str = Field(pattern=r"^[^\x00]*\w[^\x00]*$")
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None
    video_id: TrackId = None
    frame_id: TrackId = None


class CocoCategory(CaseInsensitiveModel, coerce_numbers_to_str=True):
    id: Identifier
    name: str
    keypoints: Annotated[list[str], _NULL_IS_EMPTY] = Field([])
    skeleton: Annotated[list[tuple[int, int]], _NULL_IS_EMPTY] = Field([])
    flip_idx: list[int] | None = None

    @property
    def keypoint_names(self) -> list[str]:
        return [name.strip() for name in self.keypoints]


class CocoAnnotation(CaseInsensitiveModel):
    image_id: Identifier
    category_id: Identifier
    bbox: BoxXywh | tuple[()] | None = None
    bbox_derived: bool = False
    iscrowd: bool = False
    area: float | None = None
    keypoints: Annotated[list[float | None] | None, BeforeValidator(_flatten_keypoints)] = None
    actions: frozenset[str] | None = None
    track_id: TrackId = Field(
        None, validation_alias=AliasChoices("track_id", AliasPath("attributes", "track_id"))
    )

    @property
    def has_keypoints(self) -> bool:
        return any(self.keypoints or ())


class CocoFile(CaseInsensitiveModel):
    images: list[Any]
    categories: list[CocoCategory]
    annotations: list[Any] = Field([])
