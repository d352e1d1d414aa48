"""Ray's launch of its processes, without the requests to cloud-metadata addresses.

`python -m limbwise.cluster.launching start --block` is `ray start --block` with that change.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from ray._private import ray_constants, services

from limbwise.cluster.environment import NO_USAGE_STATS_ENVIRONMENT, set_environment


@contextmanager
def intercept_launches(
    directory: Path, supervise: Callable[[int], object] | None = None
) -> Iterator[None]:
    """`supervise` gets each process's id. `directory` becomes the dashboard's home directory."""
    # Even with usage statistics off, the dashboard process queries cloud-metadata addresses for
    # the cloud provider, unless its home directory contains this file.
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    start_process = services.start_ray_process

    def launch_process(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
            options["env_updates"] = {"HOME": str(directory)}
        if process_type == ray_constants.PROCESS_TYPE_RAYLET and supervise:
            # If the kernel killed it with this process, its newest children could not be found.
            options["fate_share"] = False
        launched = start_process(command, process_type, **options)
        if supervise:
            supervise(launched.process.pid)
        return launched

    with mock.patch.object(services, "start_ray_process", launch_process):
        yield


if __name__ == "__main__":
    from ray.scripts.scripts import main

    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        set_environment(NO_USAGE_STATS_ENVIRONMENT),
        intercept_launches(Path(temporary_directory)),
    ):
        main()
