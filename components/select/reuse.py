"""The guard on weights from outside the run: they may not have seen a patient who is now under test."""

from collections.abc import Mapping

import pandas as pd

from embryoflow.shared.errors import Problems
from embryoflow.shared.patients import seen
from embryoflow.shared.patients.fingerprints import patients_seen_by
from embryoflow.shared.patients.parts import may_learn_from
from embryoflow.shared.storage.artifact import Artifact


def lists_of_patients(weights: Mapping[str, Artifact]) -> dict[str, list[str]]:
    """Returns whom each set of starting weights has seen, for those that have seen anyone."""
    return {name: entries for name, artifact in weights.items() if (entries := patients_seen_by(artifact))}


def refuse_leaks(
    reused: Mapping[str, list[str]], embryos: pd.DataFrame, split: pd.DataFrame, pictures: pd.DataFrame, key: str | None
) -> list[str]:
    """Refuses weights that have seen a test patient, and says how far that could be checked, naming no one."""
    group = split[~may_learn_from(split["part"])].set_index("embryo")["group"]
    embryos, pictures = (table[table["embryo"].isin(group.index)] for table in (embryos, pictures))
    problems, sentences = Problems(), []
    for name, entries in reused.items():
        by_id, by_picture, locked = seen.overlap(entries, embryos, pictures, key)
        if len(by_id) or len(by_picture):
            problems.append(
                f"The weights {name} were trained on {group[[*by_id, *by_picture]].nunique():,} patients who are now "
                f"under test ({group[by_id].nunique():,} known by their IDs, {group[by_picture].nunique():,} by their "
                "pictures). Give the split.csv of the run that made them as `split.file`, or train them again."
            )
        checked = {"ID": not locked, "picture": any(entry.startswith("pictures:") for entry in entries)}
        for evidence, could in checked.items():
            outcome = "hold no test patient by" if could else "could not be checked for test patients by"
            sentences.append(f"Starting weights that embryoflow trained elsewhere {outcome} {evidence}.")
    problems.raise_any()
    return list(dict.fromkeys(sentences))
