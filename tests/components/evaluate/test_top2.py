import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score

from embryoflow.components.evaluate.stats.bootstrap import Bootstrap
from embryoflow.shared.evaluation.average import AVERAGE
from embryoflow.shared.evaluation.metrics import metrics_named
from embryoflow.shared.tasks.kinds import StageTask


def test_a_softmax_heads_second_choice_need_not_be_a_neighbour():
    random, task = np.random.default_rng(0), StageTask(kind="stage", stages=[*"abcdef"])
    target = random.integers(6, size=200)
    logits = random.normal(size=(200, 6)) + np.eye(6)[target]
    samples = pd.DataFrame({"model": "m", "fold": AVERAGE, "patient": range(200), "target": target, "overlap": np.nan})
    rows = task.predictions(samples, task.decode(torch.from_numpy(logits)).numpy())
    estimates = Bootstrap(0, {}, (0, 5)).estimate(rows, metrics_named("top2"))
    assert estimates["top2"]["m"].value == pytest.approx(top_k_accuracy_score(target, logits, k=2))
