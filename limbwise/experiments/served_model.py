"""The pyfunc that MLflow stores, as source, with each registered model.

Stored copies outlive this release, so it uses nothing but the documented API.
"""

import json
from typing import Any

import mlflow.models
import pandas as pd
from mlflow.pyfunc.model import PythonModel

import limbwise


class ServedModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self._model = limbwise.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """For each row's `image`, the bytes of an image file, its `people` as a JSON list.

        `params` may hold `min_score` and `max_people`, as for the model's `predict`.
        """
        options = params or {}
        predictions = [
            self._model.predict(bytes(image), **options) for image in model_input["image"]
        ]
        encoded = [json.dumps([person.to_coco() for person in people]) for people in predictions]
        return pd.DataFrame({"people": encoded})


mlflow.models.set_model(ServedModel())
