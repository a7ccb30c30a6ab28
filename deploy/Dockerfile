# One image for the scheduler, the workers and the client, which must have the same versions.
# From the repository's root:  docker build --file deploy/Dockerfile --tag filler-dist .
ARG BASE=python:3.11-slim
FROM ${BASE}

RUN useradd --uid 1000 --user-group --home-dir /tmp --no-create-home filler \
    && python3 -m venv /opt/filler
ENV PATH=/opt/filler/bin:$PATH

# torch has a layer of its own, since it is large and seldom changes. PyPI's build brings CUDA.
ARG TORCH_INDEX
COPY constraints.txt /src/
RUN pip install --no-cache-dir --constraint /src/constraints.txt \
    ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch

ARG EXTRAS=netcdf,report,s3,tables
COPY pyproject.toml README.md /src/
COPY filler_dist /src/filler_dist
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]"
COPY --chmod=755 deploy/kubernetes/retry.sh /usr/local/bin/retry

# GKE mounts the GPU's driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# Only /tmp is written. torch looks up the user's name, which an arbitrary user id lacks.
ENV HOME=/tmp USER=filler
# Dask would hand every freed array back to the system, to be paged in again for the next.
ENV MALLOC_TRIM_THRESHOLD_=134217728 MALLOC_MMAP_THRESHOLD_=33554432
WORKDIR /tmp
# A number, so that Kubernetes can tell that it is not root.
USER 1000:1000
CMD ["filler", "--help"]
