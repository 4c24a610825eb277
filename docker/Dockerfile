# Two targets: `light` for the steps that run no network, and `torch` for the rest.
# The base needs Python 3.15 or later with venv. On a GPU it also needs a C compiler, for torch.compile.
ARG BASE=python:3.15

FROM ${BASE} AS packages
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
# Any user id may run it, and libraries ask for a name and a home.
ENV PATH=/opt/embryoflow/bin:$PATH PYTHONUNBUFFERED=1 USER=embryoflow HOME=/tmp PIP_NO_CACHE_DIR=1
COPY pyproject.toml docker/pins.txt /source/
RUN python3 -m venv /opt/embryoflow && cd /source \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    | grep -vE '^(torch|timm)' > light.txt \
    && pip install --constraint pins.txt --requirement light.txt

FROM packages AS light
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
COPY . /source/
RUN pip install --no-deps /source
USER 1000:1000

FROM packages AS torch
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
# PyPI's torch is for CUDA. For a smaller image without it: https://download.pytorch.org/whl/cpu
ARG TORCH_INDEX
RUN pip install --constraint /source/pins.txt ${TORCH_INDEX:+--extra-index-url $TORCH_INDEX} torch torchvision timm transformers
# Where Google Kubernetes Engine mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY . /source/
RUN pip install --no-deps /source
USER 1000:1000
