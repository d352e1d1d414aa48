"""Updating the absolute artifact URIs that MLflow stores in its database."""

from pathlib import Path

import sqlalchemy
from mlflow.entities import Experiment
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri
from sqlalchemy.exc import DBAPIError

from limbwise.errors import LimbwiseError

# MLflow has no API that changes these columns.
_URI_COLUMNS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def update_artifact_locations(uri: str, experiment: Experiment, artifact_root: Path) -> None:
    """Point `experiment` at `artifact_root` if the database at `uri` holds an outdated location.

    A location is outdated if the database was moved or copied together with its artifacts, or if it
    is MLflow's default, `./mlruns/ID`. Runs keep their URIs unless their files were moved too.
    """
    old_uri = experiment.artifact_location
    new_uri = artifact_root.as_uri()
    if old_uri == new_uri or not is_local_uri(old_uri, is_tracking_or_registry_uri=False):
        return
    old_root = Path(local_file_uri_to_path(old_uri))
    is_mlflow_default = old_root.parts[-2:] == ("mlruns", experiment.experiment_id)
    parameters = {"id": int(experiment.experiment_id), "uri": new_uri}
    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    try:
        with engine.begin() as connection:
            run_ids = connection.scalars(
                sqlalchemy.text("SELECT run_uuid FROM runs WHERE experiment_id = :id"), parameters
            ).all()
            was_moved = old_root.name == artifact_root.name and (
                not run_ids or any((artifact_root / run_id).is_dir() for run_id in run_ids)
            )
            if was_moved:
                _replace_uri_prefix(connection, f"{old_uri}/", f"{new_uri}/")
            if was_moved or is_mlflow_default:
                update = "UPDATE experiments SET artifact_location = :uri WHERE experiment_id = :id"
                connection.execute(sqlalchemy.text(update), parameters)
    except DBAPIError as error:
        raise LimbwiseError(
            f"The MLflow database {uri} refers to artifacts in {old_root} and could not be updated "
            f"to {artifact_root} ({error.orig}). Run the command once with write access to it."
        ) from error


def _replace_uri_prefix(
    connection: sqlalchemy.Connection, old_prefix: str, new_prefix: str
) -> None:
    for table_name, column_name in _URI_COLUMNS:
        column = sqlalchemy.column(column_name, sqlalchemy.String)
        suffix = sqlalchemy.func.substr(column, len(old_prefix) + 1, type_=sqlalchemy.String)
        connection.execute(
            sqlalchemy.table(table_name, column)
            .update()
            .where(sqlalchemy.func.substr(column, 1, len(old_prefix)) == old_prefix)
            .values({column_name: new_prefix + suffix})
        )
