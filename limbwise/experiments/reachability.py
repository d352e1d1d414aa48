"""Checking that a tracking server responds, without importing MLflow."""

import requests

from limbwise.errors import LimbwiseError

_TIMEOUT_SECONDS = 10


def check_server(uri: str) -> None:
    if not uri.startswith(("http://", "https://")):
        return
    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=_TIMEOUT_SECONDS)
    except requests.exceptions.SSLError:
        pass  # The server responded. MLflow has separate certificate settings.
    except requests.RequestException as error:
        raise LimbwiseError(
            f"The tracking server at {uri} does not respond ({type(error).__name__}). Start it, "
            "or set MLFLOW_TRACKING_URI to an address that every node can reach."
        ) from None
