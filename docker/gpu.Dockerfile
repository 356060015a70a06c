# Scoring on an NVIDIA GPU, with the fused kernel or onnxruntime. This file has not been built.
# The container toolkit brings the driver, and pip the rest. docs/gpu.md lists the other EXTRAS.
#   docker build --file docker/gpu.Dockerfile --tag excelformer-gpu .
#   docker run --gpus all --user "$(id -u)" --volume "$PWD:/work" excelformer-gpu model today.csv --out scores.csv
FROM python:3.12-slim AS build
ARG EXTRAS=gpu,cubin
COPY . /source
RUN python -m venv /opt/excelformer && /opt/excelformer/bin/pip install "/source[$EXTRAS]"

FROM python:3.12-slim
COPY --from=build /opt/excelformer /opt/excelformer
# GKE has no container toolkit. It mounts the driver at /usr/local/nvidia, for the image to find.
ENV PATH=/opt/excelformer/bin:/usr/local/nvidia/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /work
ENTRYPOINT ["xf-score"]
