"""One source's embryos: what the paths and the sheet say of each, and their labels."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from embryoflow.components.ingest.files import paths
from embryoflow.components.ingest.files.layouts import LAYOUTS
from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.spec import Source
from embryoflow.shared.data import names, sheets
from embryoflow.shared.data.text import MISSING, comparable, plain
from embryoflow.shared.errors import EmbryoflowError, Problems, some
from embryoflow.shared.patients.identity import identity
from embryoflow.shared.storage.store import Store

AGES = (14, 65)
FILLERS = "xx|xxx|-1|9999+|unknown|unk|n\\.?a\\.?|not (?:known|recorded|given)|missing|tb[dc]|anon(?:ymous)?|#ref!"
NOT_AN_ID = re.compile(f"{FILLERS}|inconnue?|unbekannt|desconocid[oa]")
NO_DONOR = {"no", "n", "non", "nein", "false", "own", "self", "autologous", "own eggs", "own oocytes", "not applicable"}
NOT_FIELDS = ["embryo", "name", "path", "stamp"]


def open_sheet(source: Source, store: Store) -> sheets.Sheet:
    assert source.sheet
    return sheets.read_sheet(store, source.sheet, source.columns.naming[0], source.encoding, source.worksheet)


def written_names(sheet: sheets.Sheet, titles: Sequence[str]) -> pd.Series:
    """Returns each row's name for its embryo."""
    if len(titles) == 1:
        return sheet.column(titles[0])
    return names.joined([sheet.filled(title).str.replace(names.FILE_SUFFIX, "", regex=True) for title in titles])


def ids(values: pd.Series) -> pd.Series:
    """Returns the values that are IDs, and nothing for what is typed where there is none."""
    counts = values.value_counts()
    fillers = [it for it in counts.index if plain(it) in MISSING or NOT_AN_ID.fullmatch(plain(it)) or not identity(it)]
    if len(counts) > 10 and counts.get("0", 0) > max(4, counts.drop(["0", *fillers], errors="ignore").max()):
        fillers.append("0")  # on more rows than any other ID
    return values.mask(values.isin(fillers)).astype("str")


def _sheet_rows(
    source: Source, embryos: pd.Index, used: Sequence[str], details: Sequence[str], store: Store, left: LeftOut
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the usable rows by embryo, and by their own names the rows that have no image or contradict another.

    They have `@origin`, the mapped columns as `@role`, and those of `used` and `details` that the sheet has.
    Rows that differ only in details lose just those, so that naming a detail changes no other table.
    """
    sheet, columns, problems = open_sheet(source, store), {}, Problems()
    with problems.gather():
        written = written_names(sheet, source.columns.naming)
    for role, title in source.columns:
        with problems.gather():
            if title and role != "embryo":
                columns[f"@{role}"] = sheet.filled(title)
    for title in filter(sheet.has, [*used, *details]):
        with problems.gather():
            columns[title] = sheet.filled(title) if title in details else sheet.column(title)
    problems.raise_any()
    rows = pd.DataFrame(columns | {"@origin": sheet.origins(), "@embryo": names.match(written, embryos)})
    if rows["@embryo"].isna().all():
        examples = some(written[written != ""], 3) or "it is empty"
        raise EmbryoflowError(
            f'No value in column "{" + ".join(source.columns.naming)}" of {sheet.name} ({examples}) names an embryo '
            f"in {source.images} ({some(embryos, 3)}). Check `layout` or `pattern`, and `columns.embryo`, which may "
            "list several columns."
        )
    nameless = rows[written == ""]
    left.add("rows", "names no embryo", nameless["@origin"][(nameless[list(columns)] != "").any(axis=1)])
    unseen = rows[rows["@embryo"].isna() & (written != "")]
    left.add("rows", "no image", unseen["@origin"])
    rows = rows.dropna(subset="@embryo")
    details = [title for title in details if title in rows]
    for title in details:
        differs = rows[title].map(comparable).groupby(rows["@embryo"]).transform("nunique") > 1
        left.add("labels", f'the embryo\'s rows differ in "{title}"', rows["@embryo"][differs].unique())
        rows[title] = rows[title].mask(differs, "")
    repeated = rows.drop(columns=["@origin", *details]).map(plain).duplicated()
    left.add("rows", "repeats an earlier row", rows["@origin"][repeated])
    rows = rows[~repeated]
    clashing = rows["@embryo"].duplicated(keep=False)
    left.add("rows", "contradicts another row of its embryo", rows["@origin"][clashing])
    unseen = unseen.assign(**{"@embryo": names.stems(written[unseen.index])})
    return rows[~clashing].set_index("@embryo"), pd.concat([unseen, rows[clashing]]).set_index("@embryo")


def path_fields(frames: pd.DataFrame) -> list[str]:
    return [name for name in frames.select_dtypes("str") if name not in NOT_FIELDS]


def _path_rows(source: Source, frames: pd.DataFrame, used: Sequence[str], left: LeftOut) -> pd.DataFrame:
    """Returns by embryo the owners in its paths as `/owner`, and the fields that `used` names."""
    fields = path_fields(frames)
    wanted = {f"/{name}": name for name in fields if name in paths.OWNERS}
    wanted |= {title: name for title in used for name in fields if plain(title) == plain(name)}
    distinct = frames[["embryo", *set(wanted.values())]].drop_duplicates()
    rows = pd.DataFrame(index=pd.Index(distinct["embryo"].unique()))
    for title, name in wanted.items():
        given = distinct[["embryo", name]].dropna()
        given = given.assign(same=given[name].map(identity if title[0] == "/" else plain)).drop_duplicates(
            ["embryo", "same"]
        )
        disputed = given["embryo"][given["embryo"].duplicated()].unique()
        if len(disputed) and title == "/patient":
            raise EmbryoflowError(
                f"The embryo {disputed[0]} has several patients in its paths. Add that to `named_by`."
            )
        if title[0] != "/":
            left.add("labels", f"the embryo's files differ in {{{name}}}", disputed)
            given = given[~given["embryo"].isin(disputed)]
        rows[title] = given.groupby("embryo")[name].first()
    return rows.assign(**{"@origin": f"{source.name}, embryo " + rows.index})


def _from_pattern(source: Source, embryos: pd.Series) -> pd.Series:
    """Returns the patient that each name holds, by the source's pattern or its layout's."""
    pattern = source.patient_pattern or LAYOUTS[source.layout].patient_pattern
    return embryos.str.extract(pattern, expand=False) if pattern else pd.Series(np.nan, embryos.index, "str")


def _people(source: Source, rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the IDs of each row. `alias` is a second ID of its patient, from the name or the path."""
    given = rows.reindex(columns=["@patient", "@donor", "@cycle", "/patient", "/cycle", "/slide"]).astype("str")
    given = given.reset_index(drop=True).apply(ids).astype("str")
    in_name = _from_pattern(source, pd.Series(rows.index, dtype="str"))
    stated = given["@patient"] if source.columns.patient else in_name
    return pd.DataFrame(
        {
            "patient": stated.fillna(given["/patient"]),
            "alias": given["/patient"].fillna(in_name),
            "donor": given["@donor"].mask(given["@donor"].fillna("").map(plain).isin(NO_DONOR)),
            "cycle": given["@cycle"] if source.columns.cycle else given["/cycle"],
            "slide": given["/slide"],
        }
    ).set_axis(rows.index)


def _numbers(rows: pd.DataFrame, source: Source, role: str) -> pd.Series:
    if column := getattr(source.columns, role):
        return sheets.numbers(rows[f"@{role}"].fillna(""), rows["@origin"], column)
    return pd.Series(np.nan, rows.index)


def _ages(rows: pd.DataFrame, source: Source) -> pd.Series:
    age = _numbers(rows, source, "age").replace(-1, np.nan)
    if len(odd := age[age.notna() & ~age.between(*AGES)]):
        raise EmbryoflowError(
            f'{rows["@origin"][odd.index[0]]}, column "{source.columns.age}": {odd.iloc[0]:g} is not an age in years. '
            "Correct it, or leave it empty."
        )
    return age


def read_embryos(
    source: Source, frames: pd.DataFrame, used: Sequence[str], details: Sequence[str], store: Store, left: LeftOut
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the embryos, and their labels in long form. Path fields count as columns.

    A row of the sheet that is not used is among the embryos, but not `pictured`: it still says who is who.
    """
    rows = _path_rows(source, frames, [*used, *details], left)
    unseen = rows.head(0)
    if source.sheet:
        listed, unseen = _sheet_rows(source, rows.index, used, details, store, left)
        rows = listed.reindex(rows.index).combine_first(rows)
        if not source.columns.patient:
            left.add("labels", "the embryo has no usable row in the sheet", rows.index.difference(listed.index))
    embryos = _people(source, rows)
    if source.patient_pattern and len(unmatched := rows.index[embryos["alias"].isna()]):
        raise EmbryoflowError(f"`patient_pattern` of {source.name} does not match {some(unmatched)}.")
    start_hours = _numbers(rows, source, "start_hours")
    embryos = embryos.assign(
        age=_ages(rows, source),
        cohort=ids(rows["@cohort"]).fillna(source.name) if source.columns.cohort else source.name,
        start_hours=start_hours if source.start_hours is None else start_hours.fillna(source.start_hours),
        pictured=True,
    )
    embryos = pd.concat([embryos, _people(source, unseen).assign(pictured=False)])
    labels = rows.rename_axis("@embryo").reset_index()
    labels = labels.melt(
        ["@embryo", "@origin"], [name for name in (*used, *details) if name in rows], "@column", "@value"
    )
    return embryos.rename_axis("embryo").reset_index(), labels.rename(columns=lambda name: name.lstrip("@")).dropna()
