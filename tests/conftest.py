import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import settings
from minio import Minio

from embryoflow.pipelines import api
from embryoflow.pipelines.site import Site
from tests.support import free_port, run_here, small_study

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "EMBRYOFLOW_REAL_DATA" not in os.environ:
        pytest.skip("EMBRYOFLOW_REAL_DATA does not name a folder of real embryo data")
    return Path(os.environ["EMBRYOFLOW_REAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The endpoint of a MinIO server of our own, with an empty bucket `study`."""
    if not shutil.which("minio") and not os.environ.get("CI"):
        pytest.skip("no minio on PATH; `make test` installs it where there is micromamba")
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    user, password = "tester", "not-a-secret"
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    server = subprocess.Popen(
        ["minio", "server", folder / "data", "--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs"],
        env=os.environ | quiet | {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        for _ in range(200):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        Minio(f"127.0.0.1:{port}", access_key=user, secret_key=password, secure=False).make_bucket("study")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ACCESS_KEY_ID", user)
            patch.setenv("AWS_SECRET_ACCESS_KEY", password)
            yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The smoke recipe, finished."""
    return run_here(api.SMOKE, Site(store=str(tmp_path_factory.mktemp("demo"))))


@pytest.fixture(scope="session")
def results(demo, tmp_path_factory):
    return api.export(demo, tmp_path_factory.mktemp("results")).parent


@pytest.fixture(scope="session")
def _finished_study(tmp_path_factory):
    folder = small_study(tmp_path_factory.mktemp("study"))
    run_here(folder / "study.toml", Site(store=str(folder / ".embryoflow")))
    return folder


@pytest.fixture
def study(_finished_study, monkeypatch):
    """The working folder: a small clinic's files and `study.toml`, which has been run. Edits are undone."""
    kept = {path: path.read_bytes() for path in (_finished_study / "study.toml", _finished_study / "sheet.csv")}
    monkeypatch.chdir(_finished_study)
    yield _finished_study
    for path, data in kept.items():
        path.write_bytes(data)
