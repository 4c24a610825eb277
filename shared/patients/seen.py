"""Whom weights were trained on, in a form that stops a leak and gives no one away.

`patients.json` is a list of texts, and weights inherit those of their start:

- a patient's fingerprint, which anyone can test an ID against. It stays in the store.
- `id:KEY:CLINIC:HASH`: a fingerprint hashed with a secret key, of which KEY is the name. Exports hold these.
- `pictures:BASE64`: the sketches of one embryo's pictures, which hold however the embryo is named.
"""

import base64
import hmac
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from embryoflow.shared.frames import sketches
from embryoflow.shared.patients import copies
from embryoflow.shared.patients.fingerprints import fingerprint
from embryoflow.shared.patients.identity import identity, prefix_and_number

MAX_PICTURES = 20_000  # in a list, but at least one of each embryo


class Overlap(NamedTuple):
    by_id: pd.Index  # embryos
    by_picture: pd.Index
    locked: bool  # some IDs were hashed with another key, and could not be compared


def _hashed(key: str, text: str, length: int = 20) -> str:
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()[:length]


def _sealed(key: str, clinic: str, mark: str) -> str:
    return f"id:{_hashed(key, 'name', 8)}:{clinic and _hashed(key, clinic, 8)}:{_hashed(key, mark)}"


def _forms(person: str, stored: bool) -> set[str]:
    """Returns the fingerprints under which an ID is stored, or looked for. P12 meets 12, but not W12."""
    prefix, number = prefix_and_number(person)
    forms = {identity(person), prefix + number}
    if number and stored and prefix:
        forms.add(f"after a prefix {number}")
    elif number and not stored:
        forms.add(number if prefix else f"after a prefix {number}")
    return set(map(fingerprint, forms if stored else {person, *forms}))


def _people(embryos: pd.DataFrame) -> pd.DataFrame:
    """Returns embryo, clinic and person, for each patient and donor."""
    embryos = embryos.reindex(columns=["embryo", "clinic", "patient", "donor"]).astype("str").fillna({"clinic": ""})
    return embryos.melt(["embryo", "clinic"], value_name="person").dropna(subset="person")


def for_export(entries: list[str], training: pd.DataFrame, pictures: pd.DataFrame, key: str) -> list[str]:
    """Hashes the fingerprints, and adds their groups' other IDs and their pictures.

    `training` has the training embryos with their `group`, and `pictures` their sketches.
    """
    marks = {entry for entry in entries if ":" not in entry}
    own = [training[name].map(fingerprint) for name in ("patient", "group")]
    seen = training[training["group"].isin(training["group"][own[0].isin(marks) | own[1].isin(marks)])]
    exported = {entry for entry in entries if ":" in entry}
    exported |= {_sealed(key, "", mark) for mark in marks.difference(*own)}
    for clinic, person in _people(seen)[["clinic", "person"]].drop_duplicates().to_numpy():
        exported |= {_sealed(key, clinic, mark) for mark in _forms(person, stored=True)}
    for _, drawn in pictures[pictures["embryo"].isin(seen["embryo"])].groupby("embryo")["sketch"]:
        exported.add(f"pictures:{base64.b64encode(b''.join(sorted(drawn))).decode()}")
    return sorted(exported)


def _by_id(entries: set[str], embryos: pd.DataFrame, key: str | None) -> pd.Index:
    any_clinic = {entry.rpartition(":")[2] for entry in entries}

    def was_seen(clinic: str, person: str) -> bool:
        marks = _forms(person, stored=False)
        if marks & entries or key is None:
            return bool(marks & entries)
        if clinic:
            return any(_sealed(key, name, mark) in entries for name in (clinic, "") for mark in marks)
        return any(_hashed(key, mark) in any_clinic for mark in marks)

    people = _people(embryos)
    found = [was_seen(clinic, person) for clinic, person in people[["clinic", "person"]].to_numpy()]
    return pd.Index(people["embryo"][found].unique())


def _by_picture(entries: set[str], pictures: pd.DataFrame) -> pd.Index:
    films = [base64.b64decode(entry.partition(":")[2]) for entry in sorted(entries) if entry.startswith("pictures:")]
    rows = [
        (f"/{number}", film[start : start + sketches.BYTES])
        for number, film in enumerate(films)
        for start in range(0, len(film), sketches.BYTES)
    ]
    if not rows:
        return pd.Index([])
    both = pd.concat(
        [pd.DataFrame(rows, columns=["embryo", "sketch"]), pictures[["embryo", "sketch"]]], ignore_index=True
    )
    original = pd.Series(copies.originals(both))
    return pd.Index(both["embryo"][len(rows) :][original[len(rows) :].isin(original[: len(rows)])].unique())


def overlap(entries: Iterable[str], embryos: pd.DataFrame, pictures: pd.DataFrame, key: str | None) -> Overlap:
    """Finds which of the embryos, with those sketches, the weights have seen."""
    listed = set(entries)
    keys = {entry.split(":")[1] for entry in listed if entry.startswith("id:")}
    locked = bool(keys - {_hashed(key, "name", 8) if key else ""})
    return Overlap(_by_id(listed, embryos, key), _by_picture(listed, pictures), locked)
