"""What an embryo's name says of its siblings: P12a, P12 left, P12_3, P12-2-e3 and D5_P12_003_112h are all P12's."""

import re

import pandas as pd

MAX_FAMILY = 30  # embryos. A patient seldom has more, and a batch of a camera's files seldom fewer
MIN_FAMILIES, USUAL_FAMILY = 8, 12  # that a looser reading of the names must find, and their greatest mean size

_DATE = r"(?<!\d)((?:19|20)\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)(?!\d)"
# What a file manager or an augmenting tool adds to a copy, a day of culture, or a grade.
_ENDINGS = r"(?: ?\(\d+\)|[ _-]+(?:copy(?: \d)?|(?:d|day ?)[1-7]|[1-6][a-c]{2})|_\w{3,4}\.rf\.\w+)+"
_WORD = r"(?:e|emb|embryo|w|well|c|cycle|no)"
_SIBLING = re.compile(rf"(?i)^(.*?\d.*?)(?:(?:[ _#-]+(?:{_WORD}[ _]?)?|(?<=\d){_WORD}|(?<!d\d)\.)\d\d?)?\D*$")
# Whole words that tell of the picture and not of the patient: a day, an hour, a plane, a lens, a grade or a date.
_REMARK = re.compile(
    rf"(?i)(?:^|[ _-]+)(?:(?:d|day ?)[1-7]|[\d.]+ ?h(?:pi)?|[fz][-+]?\d+|\d+x|[1-6][a-c]{{2}}|{_DATE})(?=[ _-]|$)"
)
_LEADING_EMBRYO = re.compile(r"(?i)^[ _-]*(?:e|emb|embryo) ?\d{1,3}[ _-]+(.+)$")
_ANY_NUMBER = re.compile(r"(?i)^[ _-]*(.*?[^ _#(-])[ _#(-]+(?:[^\W\d_]+[ _]?)?\d{1,3}(?: ?of ?\d\d?|[a-z])?\)?$")


def stems(names: pd.Series) -> pd.Series:
    """Returns the names less what plainly marks a sibling: a short number, or letters, after another number."""
    names = names.str.replace(_DATE, r"\1\2\3", regex=True)
    found = names.str.replace(rf"(?i)^(.*?\d.*?){_ENDINGS}$", r"\1", regex=True).str.replace(
        _SIBLING, r"\1", regex=True
    )
    sizes = found.groupby(found).transform("size")
    batches = sizes.median() > MAX_FAMILY
    return found.mask(sizes > (MAX_FAMILY if batches else 100))


def _borne_out(found: pd.Series) -> pd.Series:
    """Keeps a looser reading only if it finds many groups, each of a family's size."""
    sizes = found.value_counts()
    families = sizes[sizes.between(2, MAX_FAMILY)]
    if len(families) < MIN_FAMILIES or families.mean() > USUAL_FAMILY:
        return pd.Series(index=found.index, dtype="str")
    return found.where(found.map(sizes).astype(float) <= MAX_FAMILY)


def looser_stems(names: pd.Series) -> list[pd.Series]:
    """Returns the names less their remarks and any last number, then less one more, which may be a cycle's."""
    bare = names.str.replace(_REMARK, "", regex=True)
    first = bare.str.extract(_LEADING_EMBRYO, expand=False).fillna(bare.str.extract(_ANY_NUMBER, expand=False))
    second = first.fillna(stems(names)).str.extract(_ANY_NUMBER, expand=False).fillna(first)
    return [_borne_out(first), _borne_out(second)]
