import cv2
import numpy as np
import pandas as pd
import pytest

from embryoflow.components.split.pictures import find_copies
from embryoflow.shared import imaging
from embryoflow.shared.frames import sketches
from embryoflow.shared.patients import copies
from tests.support import blastocyst, copy_of

# Each folder of real pictures, and what in a path names the embryo.
REAL = {
    "sfu/images/*": lambda path: path.name,
    "cornell_stills/*/*": lambda path: path.name.split("_")[0],
    "cornell_timelapse/*": lambda path: "the one",
    "nantes/embryo_dataset/*/*": lambda path: path.parent.name,
    "mouse/*/*/*": lambda path: path.parents[1].name,
}


def found_in(pictures):
    """`pictures` are pairs of an embryo, each its own family, and a grey picture."""
    rows = [(embryo, sketches.sketch(grey), imaging.is_flat(grey)) for embryo, grey in pictures]
    frames = pd.DataFrame(rows, columns=["embryo", "sketch", "flat"]).assign(frame=lambda it: it.index)
    embryos = frames[["embryo"]].drop_duplicates(ignore_index=True)
    return find_copies(embryos.assign(patient=embryos["embryo"], family=embryos.index), frames, frames.head(0))


def families(pictures):
    return found_in(pictures).embryos.set_index("embryo")["family"]


def real_pictures(data, *folders):
    for folder in folders:
        for path in sorted(data.glob(folder)):
            yield REAL[folder](path), imaging.decode(path.read_bytes())


def test_copies_of_real_stills_are_grouped_with_them(real_data):
    random, stills = np.random.default_rng(0), [grey for _, grey in real_pictures(real_data, *list(REAL)[:1])]
    pictures = [(f"{number}", grey) for number, grey in enumerate(stills)]
    pictures += [
        (f"{name}-{copy}", imaging.decode_stored(copy_of(grey, random))) for name, grey in pictures for copy in range(3)
    ]
    found = families(pictures)
    original = found.index.str.split("-").str[0]
    assert (found.to_numpy() == found[original].to_numpy())[len(stills) :].mean() >= 0.99
    assert found[: len(stills)].is_unique


def test_no_two_real_embryos_are_taken_for_copies(real_data):
    found = found_in(real_pictures(real_data, *REAL))
    assert (len(found.embryos), found.joins, len(found.placeholders)) == (222, 0, 0)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("flipped", [False, True])
def test_every_orientation_of_an_oblong_picture_is_a_copy(turns, flipped):
    pictures = [(str(seed), blastocyst(seed, 200)[20:-10]) for seed in range(20)]
    turned = np.rot90(pictures[0][1][::-1] if flipped else pictures[0][1], turns).copy()
    found = families([*pictures, ("copy", turned)])
    assert (found["copy"], found.nunique()) == (found["0"], 20)


def films(count):
    return [(f"film{film}", blastocyst(10 * film + frame)) for film in range(count) for frame in range(6)]


def test_a_still_from_a_film_and_a_film_saved_again_are_linked_to_it():
    random, pictures = np.random.default_rng(0), films(20)
    again = [("again", imaging.decode_stored(copy_of(grey, random))) for _, grey in pictures[6:12]]
    found = families(
        [
            *pictures,
            *again,
            ("still", imaging.decode_stored(copy_of(pictures[3][1], random))),
            ("film3", pictures[12][1]),
        ]
    )
    assert found[["still", "again", "film3"]].tolist() == found[["film0", "film1", "film2"]].tolist()
    assert found.nunique() == 19


def notice():
    return cv2.putText(np.zeros((128, 128), np.uint8), "no image", (8, 70), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 255)


@pytest.mark.parametrize(
    ("placeholder", "holders"),
    [
        (blastocyst(999), [f"film{film}" for film in range(8)]),
        (notice(), ["film0", "film1"]),
        (notice(), ["still0", "still1", "still2"]),
        (blastocyst(999), [f"still{still}" for still in range(25)]),
    ],
)
def test_a_placeholder_links_no_one_and_is_not_used(placeholder, holders):
    found = found_in([*films(20), *((embryo, placeholder) for embryo in holders)])
    assert found.joins == 0
    assert found.placeholders.tolist() == list(range(120, 120 + len(holders)))


def test_the_search_compares_a_bounded_number_of_pairs_for_each_picture(monkeypatch):
    """Even where all pictures look alike, which fills any table's buckets."""
    random, compared, distance = np.random.default_rng(0), [], sketches._Index.distance

    def counted(index, first, second):
        compared[-1] += len(first)
        return distance(index, first, second)

    monkeypatch.setattr(sketches._Index, "distance", counted)
    for count in (1000, 8000):
        compared.append(0)
        bits = np.packbits(random.random((count, 1024)) < 0.15, axis=1)
        bits[-1] = bits[0] ^ np.packbits(random.random(1024) < 0.02)
        first, second, _ = sketches.near_pairs(bits, np.arange(count))
        assert list(zip(first, second, strict=True)) == [(0, count - 1)]
    assert compared[1] < 1.5 * 8 * compared[0]


def test_a_sample_has_every_embryo_and_the_same_moments_of_each_film():
    rows = [(film, moment, focal) for film in "ab" for moment in range(100) for focal in (-15, 0)] + [("still", 0, 0)]
    positions = pd.DataFrame(rows, columns=["embryo", "moment", "focal"]).assign(frame=lambda it: it.index)
    drawn = positions.loc[copies.sample(positions, 30)]
    moments = drawn.groupby("embryo")["moment"].agg(sorted)
    assert (moments["a"], len(moments["a"]), moments["still"]) == (moments["b"], 10, [0])
    assert set(drawn["focal"]) == {0}
