"""A round's score together with covariates, as a probability of implantation."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from embryoflow.shared.linear.calibration import Calibration
from embryoflow.shared.linear.covariates import Covariate, encode, fit_covariates
from embryoflow.shared.patients.parts import VALIDATION, may_learn_from
from embryoflow.shared.storage.artifact import Record


class Adjustment(Record):
    covariates: list[Covariate]
    calibration: Calibration

    @classmethod
    def fit(cls, names: Sequence[str], outcomes: pd.DataFrame, predictions: pd.DataFrame) -> Self:
        """Fits a logistic regression to the training patients' KID labels.

        Only validation embryos have a score that is fair. The others get the mean, and so weigh only the covariates.
        """
        known = outcomes[may_learn_from(outcomes["part"])].dropna(subset="target")
        fair = known["embryo"].map(predictions[predictions["part"] == VALIDATION].set_index("embryo")["prediction"])
        scores, covariates = fair.fillna(fair.mean()).fillna(0).to_numpy(), fit_covariates(names, outcomes)
        calibration = Calibration.fit(
            "ordered", 2, scores[:, None, None], encode(covariates, known), known["target"].to_numpy()
        )
        return cls(covariates=covariates, calibration=calibration)

    def __call__(self, rows: pd.DataFrame) -> np.ndarray:
        return self.calibration(rows["prediction"].to_numpy()[:, None, None], encode(self.covariates, rows))[:, 1]
