"""Finding models by reference, fetching their files, and moving aliases."""

import re
from dataclasses import dataclass
from pathlib import Path

from limbwise.errors import LimbwiseError
from limbwise.experiments.store import TrackingStore

CHAMPION = "champion"
_MODEL_ARTIFACT = "model/artifacts/model"
_VERSION_REFERENCE = re.compile(
    r"models:/(?P<name>[^/]+?)(/(?P<version>\d+|(?i:latest))|@(?P<alias>[\w-]+))"
)
_RUN_REFERENCE = re.compile(r"(runs:/)?(?P<id>[0-9a-f]{32})(/model)?/?")


@dataclass(frozen=True)
class RegistryEntry:
    """A run's model and, if the reference was to the registry, its name and version."""

    store: TrackingStore
    run_id: str
    name: str | None = None
    version: str | None = None

    @property
    def reference(self) -> str:
        return f"models:/{self.name}/{self.version}" if self.name else f"runs:/{self.run_id}"

    def fetch_model(self, destination: Path) -> Path:
        """Download the model's directory. None of the code stored with it is run."""
        return self.download_artifact(_MODEL_ARTIFACT, destination, "model")

    def download_artifact(self, artifact: str, destination: Path, description: str) -> Path:
        """Download the run's `artifact`. `description` names it in the error if it is missing."""
        with self.store.open_client() as client:
            artifacts = client.list_artifacts(self.run_id, artifact.rpartition("/")[0])
            if artifact not in (entry.path for entry in artifacts):
                raise LimbwiseError(f"{self.reference} has no {description}.")
            return Path(client.download_artifacts(self.run_id, artifact, str(destination)))


def find_entry(store: TrackingStore, reference: str) -> RegistryEntry:
    if run_match := _RUN_REFERENCE.fullmatch(reference):
        store.require_runs()
        return RegistryEntry(store, run_match["id"])
    match = _VERSION_REFERENCE.fullmatch(reference)
    if not match:
        raise LimbwiseError(
            f"Write {reference} as models:/NAME/VERSION, models:/NAME/latest, models:/NAME@ALIAS "
            "or runs:/RUN_ID."
        )
    store.require_runs()
    name = match["name"]
    with store.open_client() as client:
        if match["alias"]:
            version = client.get_model_version_by_alias(name, match["alias"])
        elif match["version"].isdecimal():
            version = client.get_model_version(name, match["version"])
        else:
            latest_by_stage = client.get_registered_model(name).latest_versions
            if not latest_by_stage:
                raise LimbwiseError(f"{name} has no versions. See `limbwise models`.")
            version = max(latest_by_stage, key=lambda candidate: int(candidate.version))
    if not version.run_id:
        raise LimbwiseError(f"{reference} does not come from a Limbwise run.")
    return RegistryEntry(store, version.run_id, version.name, str(version.version))


def get_registered_version(entry: RegistryEntry) -> RegistryEntry:
    """The entry of the same model, with its registered name and version."""
    if entry.name:
        return entry
    with entry.store.open_client() as client:
        versions = client.search_model_versions(f"run_id = '{entry.run_id}'")
    if len(versions) != 1:
        raise LimbwiseError(
            f"{entry.reference} is registered {len(versions)} times. Give models:/NAME/VERSION."
        )
    return RegistryEntry(entry.store, entry.run_id, versions[0].name, str(versions[0].version))


def get_champion(entry: RegistryEntry) -> RegistryEntry | None:
    with entry.store.open_client() as client:
        version = client.get_registered_model(str(entry.name)).aliases.get(CHAMPION)
    return None if version is None else find_entry(entry.store, f"models:/{entry.name}/{version}")


def set_champion_alias(entry: RegistryEntry) -> None:
    with entry.store.open_client() as client:
        client.set_registered_model_alias(str(entry.name), CHAMPION, str(entry.version))
