"""How each method is trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from limbwise.config import Config
from limbwise.runtime.cache import StageCache
from limbwise.trainers.idpr.config import IdprConfig
from limbwise.trainers.idpr.data import load_idpr_data
from limbwise.trainers.idpr.estimates import estimate_idpr
from limbwise.trainers.idpr.pipeline import IdprPipeline
from limbwise.trainers.network.warm_start import PretrainedWeights
from limbwise.trainers.pipeline import Pipeline
from limbwise.trainers.rcnn.config import RcnnConfig
from limbwise.trainers.rcnn.data import load_rcnn_data
from limbwise.trainers.rcnn.estimates import estimate_rcnn
from limbwise.trainers.rcnn.pipeline import RcnnPipeline


@dataclass(frozen=True)
class Trainer[MethodConfig: Config, Data]:
    config: type[MethodConfig]
    """The recipe's keys. They include `method`, `seed`, `data` and `training`."""
    load_data: Callable[[Any, StageCache[Path]], Data]
    """Takes the section `data`, and a cache for generated scenes."""
    estimate: Callable[[MethodConfig, Data, bool, Mapping[str, Any]], dict[str, Any]]
    """The defaults that the data implies. It also takes the recipe's `estimate`, and the
    values that the recipe states or inherits."""
    create_pipeline: Callable[[MethodConfig, Data, PretrainedWeights | None], Pipeline]
    get_min_batch_size: Callable[[Any], int] = attrgetter("training.batch_size")
    """The smallest of its networks' batch sizes, which limits the number of workers."""


TRAINERS: dict[str, Trainer[Any, Any]] = {
    "idpr": Trainer(IdprConfig, load_idpr_data, estimate_idpr, IdprPipeline),
    "rcnn": Trainer(
        RcnnConfig, load_rcnn_data, estimate_rcnn, RcnnPipeline, RcnnConfig.get_min_batch_size
    ),
}
