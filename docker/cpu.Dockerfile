# Scoring on a CPU. This file has not been built.
#   docker build --file docker/cpu.Dockerfile --tag excelformer .
#   docker run --user "$(id -u)" --volume "$PWD:/work" excelformer model.onnx today.csv --out scores.csv
FROM python:3.12-slim AS build
ARG EXTRAS=cpu
COPY . /source
RUN python -m venv /opt/excelformer && /opt/excelformer/bin/pip install "/source[$EXTRAS]"

FROM python:3.12-slim
COPY --from=build /opt/excelformer /opt/excelformer
ENV PATH=/opt/excelformer/bin:$PATH
USER 1000
WORKDIR /work
ENTRYPOINT ["xf-score"]
