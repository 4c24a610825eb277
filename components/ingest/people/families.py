"""Who is who. Embryos that any name or column links are one family, which the split keeps whole."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from embryoflow.components.ingest.people import siblings
from embryoflow.components.ingest.spec import Source
from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.patients.groups import join, refuse_runaway
from embryoflow.shared.patients.identity import identity, prefix_and_number, spelling

# A value that more patients than this share is a counter, a date or a filler, and not one cycle's or dish's ID.
MAX_SHARING = 4
MAX_RECIPIENTS = 10  # and a fifth of all patients: more than that have no one donor
_MONTH = r"(?:\d\d?|[^\W\d]{3,9})"
DATE = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]{_MONTH}[-/. ]\d\d(?:\d\d)?|[A-Za-z]{{3,9}} \d\d?,? \d{{4}}"
    r"|(?:19|20)\d\d[01]\d[0-3]\d)(?:[ T][\d:.]+(?: ?[APap][Mm]|Z)?)?"
)
YES = {"yes", "y", "true", "donor", "oui", "ja", "si", "sí", "sim"}
PATIENT, DONOR, CYCLE, SLIDE, NAMES = (
    "the patient's ID",
    "the egg donor",
    "the cycle",
    "the slide",
    "the embryos' names",
)
SAY_CLINIC = (
    "Give every source a `clinic`: the same name where IDs mean the same people, and another where they do not."
)
REMEDY = (
    "If cycles count 1, 2... for each patient, set `cycle_numbers = true`. If names say nothing of siblings, set "
    "`patient_pattern = '(.+)'`. If sources number their own patients, give each a `clinic`."
)


class Link(NamedTuple):
    evidence: str
    keys: pd.Series  # by row of the embryos; rows with the same key are linked
    tentative: bool = False  # it is given up if it chains strangers together


@dataclass(frozen=True)
class Families:
    embryos: pd.DataFrame  # `patient` and `cycle` are filled in. `kin` is the `family` but for links through a donor
    people: list[pd.Series]  # by row of the embryos, all keys of its patient, of her other name, and of its donor
    joins: dict[str, int]  # how many groups each kind of evidence merged, after the kinds before it
    cycle_numbers: dict[str, bool]  # by source that has cycles


def _keys(embryos: pd.DataFrame, values: pd.Series) -> pd.Series:
    values = values.dropna()
    distinct = values.unique()
    identities = values.map(dict(zip(distinct, map(identity, distinct), strict=True))).astype("str")
    return (embryos["clinic"][values.index] + "/").str.cat(identities.array)


def _all_spellings(embryos: pd.DataFrame, people: pd.Series, role: str = "patient") -> pd.Series:
    """Returns two keys for each ID: as it is, and as a number without dashes or the prefix that most IDs have.

    An external source that is not said to be the same clinic may use a prefix to tell its patients from ours.
    """
    own = embryos.loc[people.index]
    scope = own["clinic"].mask(own["external"] & (own["clinic"] == ""), own["source"])
    parts = pd.DataFrame(map(prefix_and_number, people), people.index, ["prefix", "number"], "str")
    prefixed = parts["prefix"].where((parts["prefix"] != "") & (parts["number"] != ""))
    usual = prefixed.groupby([scope, prefixed]).transform("size") > 0.8 * prefixed.groupby(scope).transform("count")
    loose = scope + f" {role}/" + parts["prefix"].mask(usual, "") + parts["number"]
    return pd.concat([_keys(embryos, people), loose])


def _crowded(embryos: pd.DataFrame, keys: pd.Series) -> pd.Series:
    """Tells for each key whether more share it than one family could."""
    own = embryos.loc[keys.index]
    patients = own["person"].groupby(keys).transform("nunique")
    unnamed = own["embryo"].where(own["person"].isna()).groupby(keys).transform("nunique")
    return (patients > MAX_SHARING) | (unnamed > min(max(16, 0.3 * len(embryos)), 100))


def _counts(embryos: pd.DataFrame, crowded: pd.Series) -> pd.Series:
    """Tells for each source whether its values mostly count from 1 again and again, and so are no IDs."""
    return crowded.groupby(embryos["source"]).mean() > 0.5


def are_cycle_numbers(cycles: pd.Series, patients: pd.Series | None) -> bool:
    """Tells whether a sheet's cycles count 1, 2... for each patient."""
    embryos = pd.DataFrame({"embryo": cycles.index, "person": patients, "clinic": "", "source": ""}, cycles.index)
    return bool(_counts(embryos, _crowded(embryos, _keys(embryos, cycles))).any())


def _tested(embryos: pd.DataFrame, values: pd.Series, counters: dict[str, bool] | None = None) -> pd.Series:
    """Returns the keys of those values that can be one family's. `counters` is what the recipe says of that."""
    dated = values.str.fullmatch(DATE) & embryos["person"].notna()
    keys = _keys(embryos, values.mask(dated))
    crowded = _crowded(embryos, keys)
    counting = _counts(embryos, crowded).to_dict() | (counters or {})
    return keys[~crowded & ~embryos["source"][keys.index].map(counting).astype(bool)]


def _stem_keys(embryos: pd.DataFrame, stems: pd.Series) -> pd.Series:
    """Returns the keys of the stems, but for dates and others that many named patients share."""
    stems = stems.dropna()
    person = embryos["person"][stems.index]
    keys = _keys(embryos, stems.mask(stems.str.fullmatch(DATE) & person.notna()))
    return keys[person[keys.index].groupby(keys).transform("nunique") <= MAX_SHARING]


def _borne_out(embryos: pd.DataFrame, keys: pd.Series) -> pd.Series:
    """Keeps only the keys that an unnamed embryo needs, where the named patients mostly contradict the names."""
    person = embryos["person"][keys.index]
    disputed = person.groupby(keys).transform("nunique") > 1
    if disputed[person.notna()].mean() > 0.5:
        return keys[person.isna().groupby(keys).transform("any")]
    return keys


def _donors(embryos: pd.DataFrame) -> pd.Series:
    donors = embryos["donor"].dropna()
    recipients = embryos["patient"][donors.index].groupby(donors).nunique()
    common = recipients[recipients > max(MAX_RECIPIENTS, embryos["patient"].nunique() / 5)].index
    flags = recipients.index[recipients.index.map(plain).isin(YES)]
    if len(unexplained := common.drop("0", errors="ignore").union(flags)):
        raise EmbryoflowError(
            f'"{unexplained[0]}" would be the egg donor of {recipients[unexplained[0]]:,} patients. `columns.donor` '
            "must hold each donor's ID, and nothing where the eggs were the patient's own."
        )
    return donors[~donors.isin(common)]


def _refuse_unstated_clinics(embryos: pd.DataFrame, links: list[Link]) -> None:
    """Refuses shared IDs that would move a training patient into the external cohort, or leak her into it."""
    for evidence, keys, _ in links:
        own = embryos.loc[keys.index, ["source", "external", "records"]].assign(key=keys.to_numpy())
        by_key = own.groupby("key")
        crossing = own[(by_key["external"].transform("nunique") > 1) & (by_key["records"].transform("nunique") > 1)]
        if len(crossing):
            shared = some((key.partition("/")[2] for key in crossing["key"].unique()), 3)
            raise EmbryoflowError(
                f"The sources {some(crossing['source'].unique())} have {evidence} in common ({shared}), and one is "
                f"external. They may be the same people, or strangers who are numbered alike. {SAY_CLINIC}"
            )


def _describe_sources(embryos: pd.DataFrame, sources: Sequence[Source]) -> pd.DataFrame:
    """Adds what each embryo's source says. IDs are known to mean the same people within equal `records`."""
    if len({source.clinic is None for source in sources}) > 1:
        raise EmbryoflowError(f"Only some sources have a `clinic`. {SAY_CLINIC}")
    rows = [
        (it.name, it.clinic or "", it.clinic or it.sheet or it.name, it.external, it.patient_pattern is None)
        for it in sources
    ]
    table = pd.DataFrame(rows, columns=["source", "clinic", "records", "external", "by_siblings"])
    embryos = embryos.merge(table, on="source").assign(named=lambda it: it["patient"].notna())
    return embryos.assign(person=_keys(embryos, embryos["patient"]))


def _one_spelling(embryos: pd.DataFrame, values: pd.Series) -> pd.Series:
    ordered = values.dropna().sort_values(key=lambda it: it.map(spelling), kind="stable")
    return ordered.groupby(_keys(embryos, ordered)).transform("first").reindex(values.index).astype("str")


def find_families(embryos: pd.DataFrame, sources: Sequence[Source]) -> Families:
    """Takes all sources' embryos, with the column `source`."""
    embryos = _describe_sources(embryos, sources)
    counted = _counts(embryos, _crowded(embryos, _keys(embryos, embryos["cycle"])))
    stated = {source.name: source.cycle_numbers for source in sources if source.cycle_numbers is not None}
    numbers = {name: stated.get(name, bool(counts)) for name, counts in counted.items()}
    cycles, slides = _tested(embryos, embryos["cycle"], numbers), _tested(embryos, embryos["slide"])
    names = embryos["embryo"][embryos["by_siblings"]]
    stems = siblings.stems(names)
    namesakes, plain_stems, *looser = (
        _borne_out(embryos, _stem_keys(embryos, it)) for it in (embryos["embryo"], stems, *siblings.looser_stems(names))
    )

    # Where no patient is named, the first thing that says whose embryo it is stands in for her.
    for values, keys in ((embryos["slide"], slides), (embryos["cycle"], cycles), (stems, plain_stems)):
        embryos["patient"] = embryos["patient"].fillna(values[keys.index])
    embryos["patient"] = _one_spelling(embryos, embryos["patient"].fillna(embryos["embryo"]))

    patients, donors, named = embryos["patient"], _donors(embryos), embryos["named"]
    everyone, aliases = _all_spellings(embryos, patients), _tested(embryos, embryos["alias"])
    donor_keys = _all_spellings(embryos, donors, "donor")
    also_patients = _keys(embryos, patients[named])
    links = [
        Link(PATIENT, _all_spellings(embryos, patients[named])),
        Link(PATIENT, aliases),
        Link(DONOR, pd.concat([donor_keys, also_patients[also_patients.isin(donor_keys)]])),
        Link(CYCLE, cycles),
        Link(SLIDE, slides),
        *(Link(NAMES, keys) for keys in (namesakes, plain_stems, everyone)),
        *(Link(NAMES, keys, tentative=True) for keys in looser),
    ]
    _refuse_unstated_clinics(embryos, links)
    family, joins = _joined(embryos, links)
    kin = _joined(embryos, [link for link in links if link.evidence != DONOR])[0] if len(donors) else family
    known = patients[named].groupby(kin).first()
    embryos = embryos.assign(
        patient=kin.map(known).astype("str").where(~named).fillna(patients),
        donor=donors,
        cycle=_cycle_names(embryos, patients, numbers),
        family=family,
        kin=kin,
    )
    return Families(embryos, [pd.concat([links[0].keys, everyone]), aliases, donor_keys], joins, numbers)


def _joined(embryos: pd.DataFrame, links: list[Link]) -> tuple[pd.Series, dict[str, int]]:
    family, pictured, joins = pd.Series(embryos.index), embryos["pictured"], Counter[str]()
    for evidence, keys, tentative in (link for link in links if len(link.keys)):
        merged = join(family, keys)
        try:
            refuse_runaway(merged[pictured], embryos["patient"][pictured], evidence, REMEDY)
        except EmbryoflowError:
            if tentative:
                continue
            raise
        joins[evidence] += family[pictured].nunique() - merged[pictured].nunique()
        family = merged
    return family, dict(joins)


def _cycle_names(embryos: pd.DataFrame, patients: pd.Series, numbers: dict[str, bool]) -> pd.Series:
    """Names each cycle, or else slide, so that two patients' first cycles differ."""
    cycle = _one_spelling(embryos, embryos["cycle"].where(embryos["source"].isin(numbers), embryos["slide"]))
    counted = embryos["source"].isin([name for name, counts in numbers.items() if counts])
    cycle = cycle.mask((embryos["named"] | counted) & (cycle != patients), patients + "/" + cycle)
    return embryos["clinic"] + "/" + cycle if embryos["clinic"].nunique() > 1 else cycle


def withdrawn(families: Families, sources: Sequence[Source]) -> pd.Series:
    """Tells which embryos are from a patient or donor in `leave_out`, or may be and have no patient of their own."""
    embryos, hers = families.embryos, pd.Series(False, families.embryos.index)
    for source in sources:
        for patient in source.leave_out:
            key = f"{source.clinic or ''}/{identity(patient)}"
            spelled = [keys[keys.isin(keys[keys.index.isin(keys.index[keys == key])])] for keys in families.people]
            rows = pd.concat(spelled).index.unique()
            if rows.empty:
                raise EmbryoflowError(
                    f"`leave_out` names {patient}, but {source.name} has no such patient. If her files and rows are "
                    "gone from every source, take her off the list."
                )
            others = embryos["source"][rows][embryos["records"][rows] != (source.clinic or source.sheet or source.name)]
            if len(others):
                raise EmbryoflowError(
                    f"`leave_out` of {source.name} names {patient}, who is in {some(others.unique())}. That may be "
                    f"her, or a stranger with the same ID. {SAY_CLINIC}"
                )
            hers[rows] = True
    return hers | (embryos["kin"].isin(embryos["kin"][hers]) & ~embryos["named"])


def describe(families: Families, embryos: pd.DataFrame) -> list[str]:
    """Says what evidence there was, in sentences that name no one. `embryos` are those that stay."""
    used = [f"{evidence} ({count:,} links)" for evidence, count in families.joins.items()]
    sentences = [f"Each group of embryos is in one part. They are grouped by {', then '.join(used)}."]
    for cohort, unnamed in embryos[~embryos["named"]].groupby("cohort"):
        sentences.append(
            f'No patient is named for {len(unnamed):,} embryos of {cohort}, so a "patient" there is such a group. '
            "Siblings that nothing links may be on both sides of the split."
        )
    if DONOR not in families.joins:
        sentences.append("No egg donor is named, so embryos of one donor's eggs may be on both sides.")
    return sentences
