import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site
from tests.docker_engine import engine_with_images
from tests.servers import CREDENTIALS, free_port, minio_server
from tests.support import run_in_process, small_study

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# Some mirrors of the hub ask for a timeout of decades, at which httpcore2 2.19 overflows as it connects.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))

# These groups take a minute or more. They start first, so that neither worker waits long for the other at the end.
LONG_GROUPS = (
    "demo",
    "test_faults",
    "test_runs",
    "test_kubeflow",
    "test_parallelize",
    "test_auto",
    "test_crop",
    "test_finetune",
    "test_extending",
    "test_revisions",
    "test_formats",
    "test_trainjob",
)


def group_of(item):
    """One worker takes all that needs the demo or the images, so that each is made once."""
    return "demo" if {"demo", "engine"} & set(item.fixturenames) else item.path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    places = {group: place for place, group in enumerate(LONG_GROUPS)}
    items.sort(key=lambda item: places.get(group_of(item), len(places)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))


@pytest.fixture(scope="session", autouse=True)
def _own_key(tmp_path_factory):
    """Exports make a secret key, which must not be the developer's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if "EMBRYOFLOW_REAL_DATA" not in os.environ:
        pytest.skip("EMBRYOFLOW_REAL_DATA does not name a folder of real embryo data")
    return Path(os.environ["EMBRYOFLOW_REAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The endpoint of a MinIO server of our own, with an empty bucket `study`."""
    with minio_server(tmp_path_factory.mktemp("minio"), free_port()) as address, pytest.MonkeyPatch.context() as patch:
        for name, value in CREDENTIALS.items():
            patch.setenv(name, value)
        yield f"http://{address}"


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    with engine_with_images(tmp_path_factory.mktemp("docker")) as started:
        yield started


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The smoke recipe, finished."""
    return api.demo(Site(store=str(tmp_path_factory.mktemp("demo"))), quiet=True)


@pytest.fixture(scope="session")
def results(demo, tmp_path_factory):
    return api.export(demo, tmp_path_factory.mktemp("results")).parent


@pytest.fixture
def demo_copy(demo, tmp_path):
    """The site of a copy of the demo's store, for a test that adds to it."""
    return Site(store=str(shutil.copytree(demo.store.root, tmp_path / "demo-store")))


@pytest.fixture(scope="session")
def _finished_study(tmp_path_factory):
    folder = small_study(tmp_path_factory.mktemp("study"))
    run_in_process(folder / "study.toml", Site(store=str(folder / ".embryoflow")))
    return folder


@pytest.fixture(scope="session")
def copy_early_steps(_finished_study):
    """A function that copies the study's steps before pretraining to a site's store, so that a run begins there."""
    root, components = _finished_study / ".embryoflow", ("ingest", "normalize", "split", "segment", "crop", "select")

    def copy(site):
        store = site.open_store()
        for component in components:
            for path in filter(Path.is_file, (root / "steps" / component).rglob("*")):
                store.copy_in(path, str(path.relative_to(root)))
        return site

    return copy


@pytest.fixture
def study(_finished_study, tmp_path_factory, monkeypatch):
    """The working folder: a small clinic's files, and `study.toml`, which has been run.

    Paths are part of a step's key, so the folder stays where it is. Its store, recipe and sheet are put back.
    """
    pristine = tmp_path_factory.mktemp("pristine")
    shutil.copytree(_finished_study, pristine, ignore=shutil.ignore_patterns("north"), dirs_exist_ok=True)
    monkeypatch.chdir(_finished_study)
    yield _finished_study
    shutil.rmtree(_finished_study / ".embryoflow")
    shutil.copytree(pristine, _finished_study, dirs_exist_ok=True)
    shutil.rmtree(pristine)
