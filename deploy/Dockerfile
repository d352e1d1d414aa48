# In the project's directory:
#   docker build --file deploy/Dockerfile --tag limbwise .
#   docker run --gpus all --shm-size 8g --volume "$PWD:/work" --user "$(id -u)" limbwise limbwise doctor
# PyTorch's wheels contain CUDA, so the host needs only the NVIDIA driver and container toolkit.
# Ray needs the same Python on every node, down to the patch.
FROM python:3.14.8-slim

# Triton compiles with gcc at run time, torch.compile with g++, and KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY limbwise /source/limbwise
RUN pip install --no-cache-dir /source boto3 && rm -r /source

# With this file in its home directory, `ray start` queries no cloud-metadata address.
RUN useradd --create-home --uid 1000 limbwise \
    && echo '{}' > /home/limbwise/ray_bootstrap_config.yaml \
    && install --directory --mode 1777 /home/limbwise /work
USER 1000
WORKDIR /work
ENV HOME=/home/limbwise \
    USER=limbwise \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled:// \
    RAY_worker_niceness=0
CMD ["limbwise", "--help"]
