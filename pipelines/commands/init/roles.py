"""Which columns hold the patient, the egg donor, the cycle and the age, by their titles and their values."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress

import pandas as pd

from embryoflow.components.ingest.people.embryos import AGES, NO_DONOR, ids
from embryoflow.components.ingest.people.families import DATE
from embryoflow.shared.data.text import number, plain
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.patients.identity import identity
from embryoflow.shared.tasks.labels import GARDNER

NONE = "none"  # the answer that no column has the role
ROLES = ("patient", "donor", "cycle", "age")
WORDS = {
    "patient": r"pa[tcz]ie?nt\w{0,3}|pat|pt|pid|subject|couple|woman|mother|recipient|mrn|nhs"
    r"|患者|病历|病人|пациент\w*",
    "donor": r"don[oa]\w{0,4}|donneuse|spender\w*|供卵\w*|донор\w*",
    "cycle": r"cycle|zyklus|ciclo|cyclus|周期|цикл\w*",
    "age": r"age|alter|edad|eta|idade|leeftijd|年龄|年齢|возраст",
}
# These say so only beside a word such as "number", and where no column has one of the words above.
WEAK_WORDS = {"patient": r"hospital|chart|dossier|record", "cycle": r"treatment|opu|retrieval|attempt"}
ID_WORDS = r"id|ids|identifier|uid|uuid|no|n|nr|num|numero|nummer|number|code|ref|key|index|idx|编号|号|номер"
QUALIFIERS = r"names?|nom|de|du|del|of|s|anon\w*|pseudo\w*|medical|female|ivf|egg|study|clinic|姓名"
NOT_THE_OOCYTES = (
    r"partner\w*|spouse|male|mann?|husband|paternal|father|conjoint|homme|marido|pareja|varon|sperm|男方"
    r"|embryo|blast\w*|gestation\w*|days?|hours?|group"
)


def words(title: str) -> list[str]:
    """Splits a title at spaces, punctuation and capitals, and drops its accents."""
    text = "".join(letter for letter in unicodedata.normalize("NFKD", title) if not unicodedata.combining(letter))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", " ", text).casefold()
    text = re.sub(
        r"(?<=patient|subject)(?=id|no|age)|(?<=cycle|donor)(?=id|no|age)|(?=编号|年龄|年齢|姓名)|(?<!编)(?=号)",
        " ",
        text,
    )
    return re.findall(r"[^\W_]+", text)


def has_word(title: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words(title))


def says_only(title: str, pattern: str, others: str = QUALIFIERS) -> bool:
    """Tells whether the title has such a word, and besides only `others` or that it is an ID: not "Patient BMI"."""
    return has_word(title, pattern) and all(
        re.fullmatch(f"{pattern}|{ID_WORDS}|{QUALIFIERS}|{others}", it) for it in words(title)
    )


def is_titled(title: str, role: str) -> bool:
    weak = WEAK_WORDS.get(role, WORDS[role])
    if says_only(title, WORDS[role]) or (
        has_word(title, WORDS[role]) and says_only(title, f"{WORDS[role]}|{weak}|oocyte")
    ):
        return True
    return says_only(title, weak) and ("#" in title or has_word(title, ID_WORDS))


def is_dates(values: pd.Series) -> bool:
    return bool(values.str.fullmatch(DATE).mean() > 0.8)


def _could_be_ids(values: pd.Series) -> bool:
    measured = values.str.fullmatch(r"-?\d+[.,]\d*[1-9]\d*").mean() > 0.5
    return len(values) > 0 and not (
        measured or is_dates(values) or values.map(plain).str.fullmatch(GARDNER).mean() > 0.5
    )


def _could_be_patients(title: str, values: pd.Series) -> bool:
    """Tells whether there are enough values: a "Hospital ID" with few names the hospital."""
    most_rows = 30 if has_word(title, WORDS["patient"]) else 10
    return values.nunique() > max(1, len(values) / most_rows)


def _looks_like_patients(title: str, values: pd.Series, rows: int) -> bool:
    """Tells by the values alone: nearly every row has one, and each is shared by a few rows."""
    sizes = values.map(identity).value_counts()
    if (
        len(values) < 0.9 * rows
        or not _could_be_ids(values)
        or not max(6, rows / 10) <= len(sizes) <= 0.9 * len(values)
    ):
        return False
    if not values.str.fullmatch(r"-?\d+").all() or has_word(title, ID_WORDS):
        return True
    in_one_block = (values != values.shift()).sum() == len(sizes)
    return bool(values.str.len().min() >= 5 or (in_one_block and not has_word(title, WORDS["age"])))


def _are_ages(values: pd.Series) -> bool:
    def is_age(text: str) -> bool:
        with suppress(ValueError):
            return AGES[0] <= number(text) <= AGES[1]
        return False

    return len(values) > 0 and values.map(is_age).mean() > 0.8


def _preferring(titles: list[str], *patterns: str) -> list[str]:
    for pattern in patterns:
        titles = [title for title in titles if has_word(title, pattern)] or titles
    return titles


def _holds_whole(outer: pd.Series, inner: pd.Series) -> bool:
    """Tells whether rows that share a value of `inner` also share one of `outer`."""
    return bool((outer.map(identity).groupby(inner.map(identity)).nunique() <= 1).all())


def candidates(role: str, table: pd.DataFrame) -> list[str]:
    """Lists the columns that fit a role equally well."""
    given = {title: ids(table[title]).dropna() for title in table}
    if role == "age":
        titles = [it for it in table if has_word(it, WORDS[role]) and not has_word(it, NOT_THE_OOCYTES)]
        titles = [title for title in titles if _are_ages(given[title])]
        if any(has_word(title, WORDS["donor"]) for title in titles):  # hers is the oocyte's in some rows only
            return titles
        return _preferring(titles, "oocytes?|eggs?", "opu|retrieval|collection")
    titles = [title for title in table if is_titled(title, role) and _could_be_ids(given[title])]
    if role == "donor":
        named = {title: set(given[title].map(plain)) - NO_DONOR - {"0", "1"} for title in titles}
        return [title for title in titles if len(named[title]) > 3 or any(re.search(r"\d", it) for it in named[title])]
    if role == "cycle":
        titles = _preferring([title for title in titles if given[title].str.contains(r"\d").mean() > 0.8], WORDS[role])
        return sorted(titles, key=lambda title: -given[title].nunique())[:1]  # a cycle's ID, before its number
    titles = _preferring([title for title in titles if _could_be_patients(title, given[title])], WORDS[role])
    titles = _preferring([title for title in titles if not given[title].is_unique] or titles, f"{ID_WORDS}|mrn")
    if all(given[title].is_unique and not has_word(title, WORDS[role]) for title in titles):  # a row's own number
        titles = [title for title in table if _looks_like_patients(title, given[title], len(table))] or titles
    widest = [it for it in titles if all(_holds_whole(given[it], given[other]) for other in titles)]
    return widest[:1] or titles


def _is_plainly_patients(title: str, values: pd.Series) -> bool:
    """Tells whether there is no doubt: small numbers under an unknown title might as well be a count."""
    coded = values.str.fullmatch(r"\d{5,}|\S*[^\W\d]\D*\d+\S*").mean() > 0.9
    return bool(is_titled(title, "patient") or has_word(title, ID_WORDS) or coded)


def find_roles(table: pd.DataFrame, answers: Mapping[str, str], name: str) -> dict[str, str]:
    """Returns a title for each role that a column has. `answers` are the user's, by role."""
    roles = {role: title for role, title in answers.items() if plain(title) != NONE}
    for role in ("age", "donor", "cycle", "patient"):
        free = table[[title for title in table if plain(title) not in map(plain, roles.values())]]
        if role in answers or not (found := candidates(role, free)):
            continue
        if len(found) > 1 or (role == "patient" and not _is_plainly_patients(found[0], ids(table[found[0]]).dropna())):
            options = some((f'--{role} "{title}"' for title in found), 8)
            meaning = "the oocyte's age" if role == "age" else f"the {role}"
            raise EmbryoflowError(
                f"It is not clear which column of {name} is {meaning}. Give {options}, or --{role} {NONE}."
            )
        roles[role] = found[0]
    return {role: roles[role] for role in ROLES if role in roles}
