"""The parts of the report that only a whole run has. None of them names a patient, an embryo or a path."""

import json
from collections.abc import Iterator

import pandas as pd

from embryoflow.components.evaluate.kinds import REPORTINGS
from embryoflow.components.evaluate.report.page import Section, Table
from embryoflow.components.evaluate.report.wording import format_number, listed
from embryoflow.components.evaluate.spec import EvaluateSettings
from embryoflow.shared.data.text import without_paths
from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.reporting import Chart
from embryoflow.shared.imaging import OK
from embryoflow.shared.patients.parts import EXTERNAL, TEST, may_learn_from
from embryoflow.shared.step import Step

SHEETS = {
    "random": "A random sample of frames, with outline and certainty.",
    "least_certain": "Failures, and the least certain outlines.",
}
MEASURES = {
    "masks": "Masks",
    "patients": "Patients",
    "detected": "Found with IoU > 0.9",
    "false_clusters": "False clusters an image",
    "accuracy_in_box": "Pixel accuracy in the box",
    "auc": "AUC",
}


def size_of_study(step: Step[EvaluateSettings]) -> str:
    split, cohorts = step.inputs["split"].table(), step.inputs["embryos"].table(["cohort"])["cohort"].nunique()
    patients = split.drop_duplicates("group")["part"]
    parts = {
        "are for training": may_learn_from(patients),
        "for the test": patients == TEST,
        "external": patients == EXTERNAL,
    }
    shares = listed([f"{among.sum():,} {why}" for why, among in parts.items() if among.any()])
    return (
        f"The study has {len(split):,} embryos of {len(patients):,} patients, from {cohorts} "
        f"{'cohorts' if cohorts > 1 else 'cohort'}. Of the patients, {shares}."
    )


def data_section(step: Step[EvaluateSettings]) -> Section:
    embryos = step.inputs["split"].table().merge(step.inputs["embryos"].table(["embryo", "cohort"]))
    counts = embryos.groupby(["cohort", "part"]).agg(patients=("group", "nunique"), embryos=("embryo", "size"))
    cells = (counts["patients"].astype("str") + " / " + counts["embryos"].astype("str")).unstack(fill_value="")
    section = Section(
        "Who was studied", tables=[Table("Patients / embryos in each part", cells.reset_index(names="Cohort"))]
    )
    section.paragraphs.append("No step learned from a test or external group, with or without labels.")
    for evidence in step.named("evidence").values():
        section.paragraphs += json.loads(evidence.read()) if evidence.files else []
    ingested = step.inputs["left_out"].table().groupby(["subject", "reason"]).size()
    statuses = (
        pd.concat(part["status"].value_counts() for part in step.inputs["boxes"].parts(["status"]))
        .groupby(level=0)
        .sum()
    )
    rows = [(subject, reason, count) for (subject, reason), count in ingested.items()]
    rows += [("frames", status, count) for status, count in statuses.items() if status != OK]
    section.tables.append(
        Table(
            "Left out before any task. The exported left_out.csv lists the rows, files and frames.",
            pd.DataFrame(rows, columns=["What", "Why", "Count"]),
        )
    )
    return section


def crop_section(step: Step[EvaluateSettings]) -> Section:
    sheets, section = step.inputs["sheets"], Section("Crops")
    for kind, caption in SHEETS.items():
        section.pictures += [Chart(caption, sheets.read(name), True) for name in sheets.names if kind in name][:1]
    if step.inputs["measures"].files:
        table = pd.DataFrame.from_dict(json.loads(step.inputs["measures"].read()), orient="index")
        if table.empty:
            section.paragraphs.append("The segmenter was not measured: no test or external patient has a mask.")
        else:  # a store of format 1 has no counts
            whose = "masks of test and external patients" if "masks" in table else "the masks that chose its epoch"
            cells = table.map(lambda it: f"{it:,}" if isinstance(it, int) else format_number(it))
            section.tables.append(
                Table(f"The segmenter on {whose}", cells.rename(columns=MEASURES).reset_index(names="Loss"))
            )
    return section


def pretraining_sections(step: Step[EvaluateSettings]) -> Iterator[Section]:
    for name, history in step.named("pretraining").items():
        losses = history.table().set_index("epoch")[["train", "validation"]]
        caption = "Training sees random crops; validation sees whole crops, under fixed masks."
        section = Section(
            f"Pretraining: {name}", pictures=[Chart(caption, figures.lines(losses.T, "Epoch", "Loss"), name="loss")]
        )
        if (painted := step.inputs[f"reconstructions/{name}"]).files:
            caption = "Validation frames, what the network saw of them, and what it painted."
            section.pictures.append(Chart(caption, painted.read(), True))
        yield section


def add_training(section: Section, step: Step[EvaluateSettings], task: str) -> None:
    """Adds what the task's own steps drew and decided."""
    for model, choices in step.named(f"choices/{task}").items():
        chosen = pd.DataFrame({"Model": [model], "Made of": [choices.read().decode()]})
        section.tables.append(Table(f"What {model} chose", chosen, folded=True))
    for model, picture in step.named(f"picture/{task}").items():
        if picture.files:
            section.pictures.append(REPORTINGS[step.settings.tasks[task].kind].illustration(model, picture.read()))
    searched = [
        history.table()
        .groupby(["setting", "fold"])["validation"]
        .min()
        .groupby("setting")
        .mean()
        .sort_values()
        .reset_index()
        .assign(model=model)
        for model, history in step.named(f"history/{task}").items()
    ]
    if searched:
        table = pd.concat(searched)[["model", "setting", "validation"]].set_axis(
            ["Model", "Setting", "Mean validation loss"], axis=1
        )
        section.tables.append(
            Table("Settings tried. Each model's first is the one reported.", table.round(4), folded=True)
        )
    if thetas := {model: theta.table() for model, theta in step.named(f"theta/{task}").items()}:
        table = (
            pd.concat(thetas, names=["teacher"]).reset_index(0).assign(theta=lambda it: it["theta"].map(format_number))
        )
        section.tables.append(Table("Theta, from training patients", table.rename(columns=str.capitalize), folded=True))


def settings_section(step: Step[EvaluateSettings]) -> Section:
    manifests = step.earlier()
    versions = sorted(
        {f"{name} {version}" for manifest in manifests.values() for name, version in manifest.versions.items()}
    )
    timings = [
        (name, it.device or "", f"{it.seconds:,.1f}", f"{it.peak_bytes / 2**30:.1f}", f"{it.started:%Y-%m-%d %H:%M}")
        for name, it in manifests.items()
    ]
    recipe = without_paths(step.settings.recipe)
    recipe |= {
        "sources": [
            source | ({"leave_out": f"{len(source['leave_out'])} patients"} if "leave_out" in source else {})
            for source in recipe["sources"]
        ]
    }
    columns = ["Step", "Device", "Seconds", "Memory (GB)", "Started (UTC)"]
    table = Table("Steps", pd.DataFrame(timings, columns=columns), folded=True)
    return Section(
        "Settings and versions",
        [", ".join(versions)],
        [table],
        listing=json.dumps(recipe, indent=2, ensure_ascii=False),
    )
