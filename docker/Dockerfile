# Two targets: `light` for the steps that run no network, and `torch` for the rest.
ARG BASE=python:3.12-slim

FROM ${BASE} AS packages
COPY pyproject.toml /source/
RUN python3 -m venv /opt/embryoflow \
    && python3 -c "import tomllib; print('\n'.join(tomllib.load(open('/source/pyproject.toml', 'rb'))['project']['dependencies']))" \
    | grep -vE '^(torch|timm)' > /source/light.txt \
    && /opt/embryoflow/bin/pip install --no-cache-dir -r /source/light.txt
COPY README.md /source/
COPY pipelines /source/pipelines
COPY components /source/components
COPY shared /source/shared
ENV PATH=/opt/embryoflow/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 1000 embryoflow

FROM packages AS light
RUN pip install --no-cache-dir --no-deps /source
USER 1000

FROM packages AS torch
RUN pip install --no-cache-dir /source
USER 1000
