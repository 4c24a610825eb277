import json
import re
import shutil
from functools import partial

import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site, load_site
from embryoflow.pipelines.engine.runs import run_arguments
from embryoflow.pipelines.runners.kubeflow import client, packing
from embryoflow.pipelines.runners.kubeflow.settings import Cluster
from embryoflow.shared.errors import EmbryoflowError, StepFailed
from tests.pipelines.runners.kubeflow.stand_in import (
    INSIDE,
    TOKEN,
    compiled,
    in_process,
    metrics_shown,
    pipelines_server,
    run_tasks,
)
from tests.servers import CREDENTIALS, free_port
from tests.support import CLUSTER, command, run_in_process, table, worked, write


def test_each_step_asks_for_what_the_site_says(tmp_path):
    api.compile(api.SMOKE, tmp_path / "p.yaml", CLUSTER)
    tasks = compiled(tmp_path / "p.yaml")
    split, crop, tune, launcher = (tasks[name] for name in ("split", "crop-7", "finetune-ploidy-mae", "pretrain-mae"))
    images = [task.container["image"] for task in (split, crop, tune, launcher)]
    version = command("version").stdout.strip()
    assert re.fullmatch(r"[0-9.]+-[0-9a-f]{8}", version)
    assert images == [f"registry.example.org/embryoflow:{version}-{it}" for it in ("light", "torch", "torch", "light")]
    assert (crop.container["resources"]["cpuRequest"], crop.container["resources"]["resourceMemoryRequest"]) == (
        16,
        "8Gi",
    )
    accelerator = tune.container["resources"]["accelerator"]
    assert (accelerator["resourceType"], accelerator["resourceCount"]) == ("nvidia.com/gpu", "1")
    assert tune.kubernetes["nodeSelector"]["labels"] == {"nvidia.com/gpu.present": "true"}
    assert tune.kubernetes["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
    assert tune.kubernetes["initContainers"][0]["resources"] == {"requests": {"ephemeral-storage": "100Gi"}}
    assert [variable["name"] for variable in tune.container["env"]] == ["SSL_CERT_FILE", "EMBRYOFLOW_GPUS_GIVEN"]
    assert launcher.kubernetes.pop("fieldPathAsEnv") == [{"name": "EMBRYOFLOW_POD", "fieldPath": "metadata.name"}]
    assert launcher.kubernetes == split.kubernetes
    assert all(launcher.container[key] == split.container[key] for key in ("resources", "env"))
    for task in tasks.values():
        assert task.attempts == 3
        assert task.kubernetes["imagePullSecret"][0]["secretName"] == "registry"
        assert task.kubernetes["pvcMount"][0]["mountPath"] == "/mnt/embryos"
        assert task.kubernetes["configMapAsVolume"][0]["mountPath"] == "/etc/embryoflow"
        assert task.container["env"][0] == {"name": "SSL_CERT_FILE", "value": "/etc/embryoflow/ca.crt"}
        assert task.kubernetes["secretAsEnv"][-1]["keyToEnv"][0]["envVar"] == "AWS_SESSION_TOKEN"


def test_the_compiled_commands_alone_make_a_run(study, tmp_path):
    api.compile("study.toml", tmp_path / "p.yaml", overrides=["name=$(HOME) {{$.x}}"])
    assert run_tasks(compiled(tmp_path / "p.yaml"), partial(in_process, folder=tmp_path))
    assert "<h1>$(HOME) {{$.x}}</h1>" in api.export("job-1", tmp_path / "out").read_text()


@pytest.fixture
def server(minio, tmp_path, monkeypatch):
    monkeypatch.setenv("KFP_TOKEN", TOKEN)
    with pipelines_server(partial(in_process, folder=tmp_path, endpoint=minio)) as running:
        yield running


@pytest.fixture
def site(server, minio, study, tmp_path):
    lines = f"""
        store = "s3://study/cluster"
        endpoint = "{minio}"
        [kubeflow]
        host = "{server.host}"
        namespace = "embryology"
        experiment = "trials"
        service_account = "runner"
        endpoint = "{INSIDE}"
        credentials = "embryoflow-s3"
        retries = 1
        volumes = {{ exports = "{study}" }}
    """
    return write(tmp_path / "site.toml", lines)


@pytest.fixture
def prepared(site):
    """The study, finished in the cluster's store by this machine."""
    return run_in_process("study.toml", load_site(site).model_copy(update={"kubeflow": None}))


def test_a_submitted_run_leaves_out_finished_steps_and_shows_its_results(server, site, prepared, tmp_path):
    changed = "tasks.icm.rate=0.003"
    submitted = command("submit", "study.toml", "--site", site, "--set", changed, "--name", "Trial 1", "--wait")
    assert submitted.returncode == 0, submitted.stderr
    assert f"{server.host}/#/runs/details/0" in submitted.stdout
    assert [(it["display_name"], it["namespace"]) for it in server.experiments] == [("trials", "embryology")]
    (sent,) = server.runs
    assert (sent["display_name"], sent["service_account"], sent["experiment_id"]) == (
        "Trial 1",
        "runner",
        "experiment-1",
    )
    assert set(sent.pop("tasks")) == {"finetune-icm-mae", "evaluate"}
    run, here = api.show("last", site), run_in_process("study.toml", overrides=[changed])
    assert table(run, "evaluate", "predictions").equals(table(here, "evaluate", "predictions"))

    report = api.export("last", tmp_path / "out", site)
    assert (tmp_path / "outputs/report").read_bytes() == report.read_bytes()
    metrics = pd.read_csv(report.parent / "metrics.csv").set_index(["task", "model", "cohort", "subgroup", "metric"])
    expected = metrics["value"]["icm", "mae", "test", "all", "mae"]
    assert metrics_shown(tmp_path)["icm / mae / test / mae"] == pytest.approx(expected)
    written = [json.dumps(sent), submitted.stdout, submitted.stderr]
    written += [run.store.read(entry.name).decode("latin-1") for entry in run.store.list(run.store.root)]
    assert not [secret for secret in (*CREDENTIALS.values(), TOKEN) if any(secret in text for text in written)]


def test_nothing_is_submitted_when_all_is_finished_and_a_rerun_goes_to_the_cluster(server, site, prepared):
    assert not api.submit("study.toml", site, quiet=True).pending()
    assert not server.runs
    assert worked(api.rerun("last", "split", site, quiet=True)) == set(server.runs[0]["tasks"]) == {"split"}


def test_pods_take_starting_weights_from_the_store(server, site, prepared, tmp_path):
    encoder = api.export(prepared, tmp_path / "laptop").parent / "encoders/mae/timm"
    reuse = ["pretrain={}", f"models.mae.backbone={encoder}", "tasks={e={kind='regression', column='ICM', hours=112}}"]
    run = api.submit("study.toml", site, reuse, quiet=True)
    assert run.is_running()
    shutil.rmtree(tmp_path / "laptop")
    assert run_tasks(server.runs[0]["tasks"], server.attempt)
    assert not run.is_running()
    assert api.export(run, tmp_path / "out").exists()


def test_a_step_that_fails_on_the_cluster_is_named_with_its_cause(server, site, study):
    for index in range(40):
        write(study / f"broken/{index}.jpg", b"not a picture")
    recipe = write(study / "broken.toml", '[[sources]]\nname = "clinic"\nimages = "broken"\n')
    with pytest.raises(StepFailed, match=r"(?s)step normalize .*40 unreadable"):
        api.run(recipe, site, quiet=True)
    assert not api.show("last", site).is_running()


def test_a_retried_pod_does_only_the_one_of_its_steps_that_failed(server, site, prepared, monkeypatch):
    monkeypatch.setattr(packing, "WORKFLOW_BYTES", 15_000)
    run = api.submit("study.toml", site, ["finetune.seed=3"], quiet=True)
    shared = server.runs[0]["tasks"]["finetune-expansion-mae and 1 more"]
    ((location, _),) = run.artifact(("select",), "samples-expansion").files.values()
    whole, attempt, failures = run.store.read(location), server.attempt, []

    def mended_after_a_failure(task):
        if not (succeeded := attempt(task)):
            failures.append((task, run.status("finetune-expansion-mae").error, run.manifest("finetune-icm-mae")))
            run.store.write(location, whole)
        return succeeded

    run.store.write(location, bytes(len(whole)))
    assert run_tasks(server.runs[0]["tasks"], mended_after_a_failure)
    ((task, cause, sibling),) = failures
    assert task == shared
    assert "is damaged" in cause
    assert api.show(run.id, site).manifest("finetune-icm-mae") == sibling
    assert not run.pending()


def test_a_stuck_pod_and_one_that_leaves_no_record_are_pointed_to(server, site, prepared, capsys, monkeypatch):
    monkeypatch.setattr(client, "SECONDS_BETWEEN_LOOKS", 0)
    pending = {"task_details": [{"state": "PENDING", "start_time": "2020-01-01T00:00:00Z"}]}
    server.first_answers = [{"state": "RUNNING", "run_details": pending}] * 2 + [{"state": "FAILED"}]
    with pytest.raises(StepFailed, match=r"kubectl -n embryology get pods .*Failed -l pipeline/runid=0"):
        api.rerun("last", "split", site)
    assert capsys.readouterr().out.count("kubectl -n embryology describe pods -l pipeline/runid=0") == 1


def test_pods_use_a_role_only_without_a_secret_and_never_a_profile():
    def access(**keys):
        site = Site(s3={"role": True, "profile": "mine", "proxy": "http://proxy"})
        store = Cluster(host="https://example.org", namespace="lab", **keys).store_for_pods(site)
        return json.loads(run_arguments("run", store)[-1])

    assert access() == {"role": True, "proxy": "http://proxy"}
    assert access(credentials="keys") == {"proxy": "http://proxy"}
    assert access(endpoint=INSIDE) == {"role": True}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("volumes =", "# ", r"cannot see .*sheet\.csv"),
        ('store = "s3://study/cluster"', 'store = "elsewhere"', "cannot see .*elsewhere"),
        (f'endpoint = "{INSIDE}"', "", "Set `kubeflow.endpoint`"),
        ("credentials =", "# ", "Set `kubeflow.credentials`"),
        ("host =", "# ", "kubeflow.host: This key is missing"),
        ('host = "http://', 'host = "http://me:hunter2@', "may not hold a user or a password"),
        ("[kubeflow]", "[kubeflow]\npods = [{ steps = 'pretrian' }]", 'Did you mean "pretrain"'),
        ("[kubeflow]", "[kubeflow]\npods = [{ steps = 'pretrain', gpus = 4 }]", "set `resources.processes`"),
        ("[kubeflow]", "[kubeflow]\npods = [{ gpus = 1, resources = { 'rdma/hca' = 1 } }]", "one kind of device"),
        ("{ exports =", "{ 'lab.exports' =", "may hold no dot"),
    ],
)
def test_a_site_that_cannot_work_is_refused_before_submission(server, site, old, new, cause):
    write(site, site.read_text().replace(old, new))
    with pytest.raises(EmbryoflowError, match=cause) as refusal:
        api.submit("study.toml", site, ["pretrain.mae.seed=9"], quiet=True)
    assert "hunter2" not in str(refusal.value)
    assert not server.runs


def test_a_wrong_token_or_host_is_named(server, site, monkeypatch):
    monkeypatch.setenv("KFP_TOKEN", "expired")
    with pytest.raises(EmbryoflowError, match=r"401 .*Set KFP_TOKEN"):
        api.submit("study.toml", site, ["pretrain.mae.seed=9"], quiet=True)
    assert not api.show("last", site).is_running()
    write(site, site.read_text().replace(server.host, f"http://127.0.0.1:{free_port()}"))
    with pytest.raises(EmbryoflowError, match="did not answer"):
        api.submit("study.toml", site, ["pretrain.mae.seed=9"], quiet=True)
    with pytest.raises(EmbryoflowError, match="needs a site with"):
        api.submit("study.toml", Site())
