"""Train, compare and ship models of pose and action."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from limbwise.errors import LimbwiseError

if TYPE_CHECKING:
    from limbwise.api.comparison import compare
    from limbwise.api.conversion import convert_data
    from limbwise.api.data_check import check_data
    from limbwise.api.diagnosis import doctor
    from limbwise.api.download import fetch_data
    from limbwise.api.evaluation import evaluate
    from limbwise.api.exporting import export_model
    from limbwise.api.initialisation import init
    from limbwise.api.listing import list_models
    from limbwise.api.prediction import predict
    from limbwise.api.promotion import promote
    from limbwise.api.references import load
    from limbwise.api.submission import submit
    from limbwise.api.suggestion import suggest
    from limbwise.api.training.sweep import sweep
    from limbwise.api.training.train import train

__all__ = [
    "LimbwiseError",
    "check_data",
    "compare",
    "convert_data",
    "doctor",
    "evaluate",
    "export_model",
    "fetch_data",
    "init",
    "list_models",
    "load",
    "predict",
    "promote",
    "submit",
    "suggest",
    "sweep",
    "train",
]

# Imported on first use: torch, Ray and MLflow take seconds, and few calls need them all.
_MODULES = {
    "check_data": "data_check",
    "compare": "comparison",
    "convert_data": "conversion",
    "doctor": "diagnosis",
    "evaluate": "evaluation",
    "export_model": "exporting",
    "fetch_data": "download",
    "init": "initialisation",
    "list_models": "listing",
    "load": "references",
    "predict": "prediction",
    "promote": "promotion",
    "submit": "submission",
    "suggest": "suggestion",
    "sweep": "training.sweep",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'limbwise' has no attribute '{name}'")
    return getattr(import_module(f"limbwise.api.{_MODULES[name]}"), name)
