"""A model's card: what it was trained on, how well it did, and where it should not be trusted."""

import json
import re
from pathlib import Path

import pandas as pd

from embryoflow.components.evaluate.report.page import DISCLAIMER
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.select.spec import SelectSettings
from embryoflow.pipelines.commands.export.models import TrainedModel
from embryoflow.pipelines.engine.runs import Run
from embryoflow.pipelines.graph import EVIDENCE
from embryoflow.shared.linear.covariates import FEWEST_PATIENTS
from embryoflow.shared.models.weights import DESCRIPTION, PRETRAINED_HERE, S3D, Weights
from embryoflow.shared.patients.parts import EXTERNAL, may_learn_from


def _start(run: Run, weights: Weights) -> str:
    if weights.backbone.startswith(PRETRAINED_HERE):
        settings = run.node(weights.backbone.replace(".", "-")).settings_as(PretrainSettings)
        return f"{settings.objective} pretraining on this study's training patients, from {_start(run, settings)}"
    if weights.backbone == S3D and weights.pretrained:
        return "torchvision's S3D, trained on Kinetics-400 (licence: see torchvision)"
    if not weights.from_outside:
        return f"an untrained `{weights.backbone}`"
    name = "weights in a folder" if Path(weights.backbone).is_absolute() else f"`{weights.backbone}`"
    licence = run.plan.starts[weights.backbone].licence
    return f"{name} (licence: {licence or 'not stated with the weights; ask their publisher'})"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|])", r"\\\1", text)


def _markdown(table: pd.DataFrame) -> str:
    cells = table.astype("str").fillna("").map(_escaped)
    return "\n".join(f"| {' | '.join(row)} |" for row in [list(table), ["---"] * table.shape[1], *cells.to_numpy()])


def _evidence(run: Run) -> str:
    """Says what is known of who is who. A run of format 1 kept no record of that."""
    recorded = [run.artifact((step,), "evidence") for step in EVIDENCE]
    sentences = [sentence for artifact in recorded if artifact.files for sentence in json.loads(artifact.read())]
    return (
        " ".join(sentences) or "Embryos were kept together by the patient that the recipe gave, or else by their names."
    )


def model_card(run: Run, trained: TrainedModel, metrics: pd.DataFrame) -> str:
    task, model = trained.task, trained.name
    description = json.loads(run.artifact((trained.trainer,), "model").read(f"model/{DESCRIPTION}"))
    samples = run.artifact(trained.samples.steps, trained.samples.output).table(["patient", "embryo", "part", "cohort"])
    data = samples.assign(part=samples["part"].mask(may_learn_from(samples["part"]), "training and validation"))
    data = (
        data.groupby(["part", "cohort"])
        .agg(patients=("patient", "nunique"), embryos=("embryo", "nunique"))
        .reset_index()
    )
    results = metrics[(metrics["task"] == task) & (metrics["model"] == model) & (metrics["subgroup"] == "all")]
    results = results.filter(["cohort", "metric", "value", "low", "high", "n", "events", "note"]).round(3)
    limits = []
    scope = SelectSettings.stored(run.node("select").settings).scopes.get(task)
    if scope and scope.where:
        limits.append(
            f"It was trained and tested only on embryos where {_escaped(scope.where_in_words)}. "
            "`score` does not check that, so give it only such embryos."
        )
    if run.is_synthetic:
        limits.append("It was trained on synthetic embryos, and says nothing about real ones.")
    if not (samples["part"] == EXTERNAL).any():
        limits.append("No external cohort was tested.")
    limits += [
        "Another incubator, microscope or grader can change its results. Test it on your own patients first.",
        "A good figure on past embryos does not show that choosing by it gives more births. That takes a trial.",
        "Scoring averages the fold models' answers, and the test figures are of that average."
        if "fold_mean" in metrics
        else "The figures are means over the fold models; scoring averages those models' answers.",
        "`patients.json` holds keyed hashes of the training patients' IDs, and 1,024 bits of each of their pictures.",
    ]
    if covariates := [covariate["name"] for covariate in description.get("covariates", ())]:
        limits.append(
            f"It takes {_escaped(', '.join(covariates))}. `{DESCRIPTION}` holds their scales, and the names of "
            f"the categories that {FEWEST_PATIENTS} or more training patients share."
        )
    used = [encoder["backbone"] for encoder in description.get("encoders", ())]
    starts = [it for it in trained.network.starts if it.backbone in used or not used]
    sections = [
        f"# {task}: {model}\n\n{DISCLAIMER}",
        f"It starts from {'; '.join(_start(run, it) for it in starts)}. "
        f"Made by run `{run.id}`; `{DESCRIPTION}` holds its settings."
        + (f" What it chose: {_escaped(description['chosen']).rstrip('.')}." if description.get("chosen") else ""),
        f"## Data\n\n{_escaped(_evidence(run))}\n\n{_markdown(data)}",
        f"## Results\n\n`low` and `high` bound a 95% interval from a bootstrap over patients.\n\n{_markdown(results)}",
        "## Limits\n\n" + "\n".join(f"- {limit}" for limit in limits),
    ]
    return "\n\n".join(sections) + "\n"
