"""No patient is on both sides of the split wherever the files hold evidence of who she is."""

import json

import numpy as np
import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError
from tests.support import blastocyst, copy_of, run_in, table, write, write_sheet, write_stills

SPELLINGS = ["P{:03}", "p{}", "P {}", "P-{:04}", " P{:02} ", "{}", "{}.0"]
SIBLINGS = [
    "{stem}{letter}",
    "{stem}_{number}",
    "{stem}-e{number}",
    "{stem} {letter}",
    "{stem}_1_{number} D5",
    "{stem}E{number}",
]
EVIDENCE = ["patient", "donor", "cycle", "slide", "siblings", "folder", "copies"]


def groups(run):
    return table(run, "split", "split").set_index("embryo")["group"]


def sheet_source(name, **columns):
    titles = ", ".join(f'{role} = "{title}"' for role, title in columns.items())
    return f'sheet = "{name}.csv"\ncolumns = {{ {titles} }}\n'


def draw_clinic(folder, random):
    """Writes one or two sources in which one kind of evidence, and perhaps only that, links each woman's embryos.

    Returns the sources' keys, and the woman of each embryo by its name.
    """
    evidence, sibling = random.choice(EVIDENCE), random.choice(SIBLINGS)
    sources = "ab"[: random.integers(1, 3)]
    rows, serials = [], iter(random.permutation(np.arange(1000, 9999)))
    for woman in range(1, 41):
        picture = blastocyst(next(serials))
        for number in range(1, random.integers(2, 5)):
            serial = next(serials)
            name = f"IMG{serial}"
            if evidence == "siblings":
                name = sibling.format(stem=f"K{100 + woman}", number=number, letter="abcd"[number])
            path = {"slide": f"D{700 + woman}/{name}", "folder": f"{random.choice(SPELLINGS[:4]).format(woman)}/{name}"}
            source = random.choice(list(sources))
            data = copy_of(picture, random) if evidence == "copies" else imaging.jpeg(blastocyst(serial))
            write(folder / source / f"{path.get(evidence, name)}.jpg", data)
            own = woman if evidence == "patient" else serial
            row = {"Embryo": random.choice([name, name.lower(), f"{name}.jpg"]), "Note": "", "source": source}
            row["Patient"] = random.choice(SPELLINGS).format(own)
            row["Donor"] = (
                f"D{woman:0{random.integers(1, 5)}}" if evidence == "donor" else random.choice(["", "own", "-"])
            )
            row["Cycle"] = 5000 + woman if evidence == "cycle" else random.integers(1, 3)
            rows.append(row | {"name": name, "woman": woman})
    rows, keys = pd.DataFrame(rows), []
    # A patient column that gives each embryo an ID of its own would contradict the names.
    named = evidence == "patient" or (evidence not in ("siblings", "folder") and random.random() < 0.5)
    for source in sources:
        titles = random.permutation(["Embryo", "Patient", "Donor", "Cycle", "Note"])
        own = rows[rows["source"] == source].sample(frac=1, random_state=random)
        own[titles].to_csv(folder / f"{source}.csv", index=False, sep=random.choice([",", ";", "\t"]))
        pattern = {"slide": 'pattern = "{slide}/{embryo}"\n', "folder": 'pattern = "{patient}/{embryo}"\n'}
        columns = {"embryo": "Embryo", "donor": "Donor", "cycle": "Cycle"} | ({"patient": "Patient"} if named else {})
        keys.append(pattern.get(evidence, "") + sheet_source(source, **columns))
    return keys, rows.set_index("name")["woman"]


@pytest.mark.parametrize("seed", range(42))
def test_in_any_clinic_each_womans_embryos_are_one_group_and_no_strangers_are(tmp_path, seed):
    keys, women = draw_clinic(tmp_path, np.random.default_rng(seed))
    split = table(run_in(tmp_path, *keys, until="split"), "split", "split")
    woman = split["embryo"].map(women)
    assert sorted(split["embryo"]) == sorted(women.index)
    assert (split.groupby(woman)["part"].nunique() == 1).all()
    assert split["group"].nunique() == len(split.groupby([woman, "group"])) == 40


@pytest.mark.parametrize(
    "scheme",
    [
        "{surname} ({embryo})",
        "P{woman}_E{embryo:03}",
        "P{woman}_blast{embryo}",
        "P{woman}_{embryo}_11{embryo}h",
        "D{embryo}_P{woman}_{embryo}",
        "E{embryo}_P{woman}",
        "2023-04-1{embryo}_P{woman}_{embryo}",
        "P{woman}-{embryo}-7",
        "201{year}-{woman}_{embryo}",
    ],
)
def test_siblings_are_known_by_the_ways_that_people_name_them(tmp_path, scheme):
    women = {
        scheme.format(
            surname="Smith" + "abcdefghijklmnopqrst"[woman], woman=woman + 10, embryo=embryo, year=woman % 2
        ): woman
        for woman in range(20)
        for embryo in range(1, 4)
    }
    write_stills(tmp_path / "a", women)
    found = groups(run_in(tmp_path, "", until="split"))
    assert found.nunique() == len(found.groupby([found, found.index.map(women)])) == 20


def test_a_cameras_numbers_are_no_siblings_and_a_large_family_is(tmp_path):
    names = [f"IMG_{number:03}" for number in range(40)] + [f"P7_{number}" for number in range(20)]
    write_stills(tmp_path / "a", names)
    assert groups(run_in(tmp_path, "", until="split")).nunique() == 41


def test_she_withdraws_in_every_spelling_and_takes_no_donor_with_her_number(tmp_path):
    rows = [(f"E{100 + number}", f"P{number}", "D3" if number > 25 else "") for number in range(1, 30)]
    rows += [("E200", "3", ""), ("E201", "X1", ""), ("E202", "n.a.", "")]
    write_stills(tmp_path / "a", [row[0] for row in rows])
    write_sheet(tmp_path / "a.csv", "embryo,p,d", rows)
    found = groups(run_in(tmp_path, sheet_source("a", patient="p", donor="d") + "leave_out = ['P3']", until="split"))
    assert {row[0] for row in rows} - set(found.index) == {"E103", "E200", "E202"}


def test_rows_that_disagree_on_a_label_still_name_the_donor(tmp_path):
    rows = [(f"E{100 + number}", "D1" if number < 2 else "", 30) for number in range(30)]
    write_stills(tmp_path / "a", [row[0] for row in rows])
    write_sheet(tmp_path / "a.csv", "embryo,d,age", [*rows, ("E100", "D1", 31)])
    found = groups(run_in(tmp_path, sheet_source("a", donor="d", age="age"), until="split"))
    assert (found["E100"], found.nunique()) == (found["E101"], 29)


def test_links_of_different_kinds_chain(tmp_path):
    others = [(f"X{number}00", f"W{number}", "", 7000 + number) for number in range(30)]
    chain = [
        ("A100", "P1", "", 1001),
        ("B200", "P2", "D7", 1001),
        ("C300a", "P3", "d 07", 1003),
        ("C300b", "P4", "", 1004),
    ]
    write_stills(tmp_path / "a", [row[0] for row in chain + others])
    write(tmp_path / "a/X000.png", copy_of(blastocyst(3), np.random.default_rng(0)))
    write_sheet(tmp_path / "a.csv", "embryo,p,d,c", chain + others)
    run = run_in(tmp_path, sheet_source("a", patient="p", donor="d", cycle="c"), until="split")
    assert set(groups(run)[lambda it: it == "p1"].index) == {"A100", "B200", "C300a", "C300b", "X000"}
    said = json.loads(run.artifact(("ingest",), "evidence").read())
    assert said == [
        "Each group of embryos is in one part. They are grouped by the patient's ID (0 links), then the egg donor "
        "(1 links), then the cycle (1 links), then the embryos' names (1 links)."
    ]


def test_ditto_marks_and_long_numbers_with_dashes_are_the_same_patient(tmp_path):
    patients = [it for number in range(20) for it in (f"123-4{number:02}", f"1234{number:02}", '"', "ditto")]
    names = [f"E{100 + number}" for number in range(80)]
    write_stills(tmp_path / "a", names)
    write_sheet(tmp_path / "a.csv", "embryo,p", zip(names, patients, strict=True))
    found = groups(run_in(tmp_path, sheet_source("a", patient="p"), until="split"))[names]
    assert pd.factorize(found)[0].tolist() == np.arange(20).repeat(4).tolist()


def test_names_that_the_sheet_contradicts_link_no_one(tmp_path):
    rows = [(f"202403{10 + day}_{number}", f"P{day}-{number}") for day in range(10) for number in range(3)]
    write_stills(tmp_path / "a", [name for name, _ in rows])
    write_sheet(tmp_path / "a.csv", "embryo,p", [(name.replace("2024", "S"), patient) for name, patient in rows])
    for path in (tmp_path / "a").iterdir():
        path.rename(path.with_name(path.name.replace("2024", "S")))
    assert groups(run_in(tmp_path, sheet_source("a", patient="p"), until="split")).nunique() == 30


def test_a_donor_column_that_holds_no_ids_is_refused(tmp_path):
    rows = [(f"E{100 + number}", f"P{number}", ["yes", "no"][number % 2]) for number in range(40)]
    write_stills(tmp_path / "a", [row[0] for row in rows])
    write_sheet(tmp_path / "a.csv", "embryo,p,d", rows)
    with pytest.raises(EmbryoflowError, match='"yes" would be the egg donor of 20 patients'):
        run_in(tmp_path, sheet_source("a", patient="p", donor="d"), until="ingest")


def test_links_that_chain_strangers_into_one_group_are_refused(tmp_path):
    rows = [(f"E{100 + number}", f"P{number // 2}", f"C{1000 + (number + 1) // 2}") for number in range(60)]
    write_stills(tmp_path / "a", [row[0] for row in rows])
    write_sheet(tmp_path / "a.csv", "embryo,p,c", rows)
    source = sheet_source("a", patient="p", cycle="c")
    with pytest.raises(EmbryoflowError, match=r"By the cycle, 30 patients .* would be one group"):
        run_in(tmp_path, source, until="ingest")
    assert groups(run_in(tmp_path, f"{source}cycle_numbers = true", until="split")).nunique() == 30


@pytest.fixture
def two_clinics(tmp_path):
    """Both number their patients from 1."""
    for source, count in (("a", 40), ("b", 20)):
        rows = [(f"{source}{100 + number}", number) for number in range(1, count + 1)]
        write_stills(tmp_path / source, [name for name, _ in rows], 100 * count)
        write_sheet(tmp_path / f"{source}.csv", "embryo,p", rows)
    return [sheet_source(source, patient="p") for source in "ab"]


def test_an_external_source_with_our_ids_must_say_whose_they_are(tmp_path, two_clinics):
    a, b = two_clinics[0], f"{two_clinics[1]}external = true\n"
    with pytest.raises(EmbryoflowError, match="the same people, or strangers"):
        run_in(tmp_path, a, b, until="ingest")
    with pytest.raises(EmbryoflowError, match="Only some sources have a `clinic`"):
        run_in(tmp_path, a, f"{b}clinic = 'south'", until="ingest")
    alone = table(run_in(tmp_path, a, until="split"), "split", "split")
    apart = table(run_in(tmp_path, f"{a}clinic = 'north'", f"{b}clinic = 'south'", until="split"), "split", "split")
    assert apart["part"].tolist() == [*alone["part"], *["external"] * 20]
    assert apart["group"].nunique() == 60
    same = table(run_in(tmp_path, f"{a}clinic = 'north'", f"{b}clinic = 'north'", until="split"), "split", "split")
    assert (same["part"] == "external").sum() == 40


def test_a_withdrawn_id_that_two_sources_have_must_say_whose_it_is(tmp_path, two_clinics):
    a, b = f"{two_clinics[0]}leave_out = ['007']\n", two_clinics[1]
    with pytest.raises(EmbryoflowError, match="names 007, who is in b"):
        run_in(tmp_path, a, b, until="ingest")
    for clinic, gone in (("south", {"a107"}), ("north", {"a107", "b107"})):
        run = run_in(tmp_path, f"{a}clinic = 'north'", f"{b}clinic = '{clinic}'", until="ingest")
        assert {"a107", "b107"} - set(table(run, "ingest", "frames")["embryo"]) == gone


def test_a_withdrawn_patient_leaves_every_source_by_any_evidence(tmp_path):
    rows = [(f"E{100 + number}a", f"W{number}", "") for number in range(30)]
    rows += [("E200", "W3", ""), ("E300", "W99", "W3"), ("E301", "W99", "")]
    write_stills(tmp_path / "a", [row[0] for row in rows if row[0] != "E200"])
    write_stills(tmp_path / "b", ["E103a", "E103b", "E200", "E104a"], 500)
    write(tmp_path / "b/scan77.jpg", copy_of(blastocyst(3), np.random.default_rng(0)))
    write_sheet(tmp_path / "a.csv", "embryo,p,d", rows)
    run = run_in(tmp_path, sheet_source("a", patient="p", donor="d") + "leave_out = ['w3']", "")
    stay = {row[0] for row in rows} - {"E103a", "E200", "E300", "E104a"} | {"a/E104a", "b/E104a"}
    boxes = table(run, "crop", "boxes")
    assert set(groups(run).index) == set(boxes["embryo"][boxes["status"] == "ok"]) == stay
    left_out = pd.read_csv(api.export(run, tmp_path / "out").with_name("left_out.csv")).set_index("item")
    assert left_out["reason"][str(tmp_path / "b/scan77.jpg")] == "withdrawn"


def test_embryos_numbered_within_each_patient_are_told_apart(tmp_path):
    rows = [(f"W{woman}", number, 10 * woman + number) for woman in range(20) for number in (1, 2)]
    write_stills(tmp_path / "a", [f"{woman}/{number}/IMG_{label}" for woman, number, label in rows])
    write_sheet(tmp_path / "a.csv", "Patient,No,y", rows)
    source = "sheet = 'a.csv'\ncolumns = { embryo = ['Patient', 'No'] }\npattern = '%s/{embryo}/IMG_{frame}'"
    rest = "[models.m]\nbackbone = 'test_resnet'\npretrained = false\n[tasks.t]\nkind = 'regression'\ncolumn = 'y'"
    run = run_in(tmp_path, source % "{patient}", rest=rest, until="ingest")
    labelled = table(run, "ingest", "frames").merge(table(run, "ingest", "labels"))
    assert labelled["moment"].tolist() == labelled["value"].astype(int).tolist()
    assert (len(labelled), table(run, "ingest", "embryos")["patient"].nunique()) == (40, 20)
    with pytest.raises(EmbryoflowError, match="If those are different embryos"):
        run_in(tmp_path, source % "*", until="ingest")
