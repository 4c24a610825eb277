"""The finetune step on simulated vectors, where the truth is known and thousands of embryos cost nothing."""

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from embryoflow.components.finetune import run as finetune
from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.shared.data import tables
from embryoflow.shared.models.descriptors import Description, EncoderPass, trunk_file
from embryoflow.shared.models.encoders import Architecture
from embryoflow.shared.models.weights import DESCRIPTION, Model
from embryoflow.shared.settings import Search, Settings
from embryoflow.shared.tasks.kinds import parse_task
from embryoflow.shared.training.features import features_name
from tests.support import output, step_in

WIDTH = 64
MODELS = {"auto": Model(backbone="auto"), "head": Model(backbone="test_vit", pretrained=False, size=32)}


def cohort(training, test, seed, width=WIDTH):
    """Two embryos a patient. Age and a hidden `quality` both set the outcome, and the vectors show that in noise."""
    random, count = np.random.default_rng(seed), training + test
    patient = np.arange(count) // 2
    quality, age = random.normal(size=count), random.normal(36, 4.5, count)[patient].round(1)
    factors = np.column_stack([quality + 0.7 * random.normal(size=count), 2 * random.normal(size=(count, 7))])
    vectors = factors @ random.normal(size=(8, width)) + 2 * random.normal(size=(count, width))
    samples = pd.DataFrame(
        {
            "patient": patient.astype(str),
            "embryo": np.arange(count).astype(str),
            "part": np.where(np.arange(count) < training, np.char.add("fold", (patient % 4).astype(str)), "test"),
            "age": age,
            "quality": quality,
            "target": (random.random(count) < expit(0.8 * quality - 0.16 * (age - 36))).astype(float),
            "frames": np.arange(count)[:, None].tolist(),
        }
    )
    return samples, torch.tensor(vectors, dtype=torch.float32)


def trained(folder, model, samples, vectors, **task):
    """Returns the finished step."""
    given, width = step_in(folder, "given", Settings()), vectors.shape[1]
    given.write_table("samples", samples, tables.SAMPLES)
    given.write_weights(features_name(0), {"frames": torch.arange(len(vectors)), "features": vectors})
    encoder = EncoderPass(backbone="none", architecture=Architecture(name="", args={}, size=1), views=1, widths=[width])
    given.write(f"encoder/{DESCRIPTION}", Description(encoders=[encoder]).model_dump_json())
    given.write(f"encoder/{trunk_file(0)}", b"")
    read = {"samples": "samples", "features/0": "features"} if model == "head" else {}
    read = read or {name: name for name in ("samples", "features", "encoder")}
    task = parse_task({"kind": "binary", "column": "y"} | task)
    settings = FinetuneSettings(
        task_name="t", model_name=model, task=task, model=MODELS[model], search=Search(blocks=0)
    )
    finetune.run(
        step := step_in(folder, "finetune", settings, {alias: output(given, it) for alias, it in read.items()})
    )
    return step


def predictions(folder, model, samples, vectors, **task):
    return output(trained(folder, model, samples, vectors, **task), "predictions").table()


def auroc(rows):
    by_fold = rows[rows["part"] == "test"].groupby("fold")
    return np.mean([roc_auc_score(own["target"], own["prediction"]) for _, own in by_fold])


def with_and_without_age(folder, model, training, seed):
    """The test AUROC of the picture alone, with age, and of scikit-learn's regression on age and the first's score."""
    samples, vectors = cohort(training, 4000, seed)
    alone = predictions(folder / "alone", model, samples, vectors)
    both = predictions(folder / "both", model, samples, vectors, age=True)
    inputs = np.column_stack([logit(alone["prediction"]), alone["age"] - 36])
    known = (alone["part"] == "validation").to_numpy()
    regression = LogisticRegression(alpha=0).fit(inputs[known], alone["target"][known])
    stacked = alone.assign(prediction=regression.decision_function(inputs))
    return {"image": auroc(alone), "image + age": auroc(both), "regression": auroc(stacked)}
