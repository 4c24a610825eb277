"""From a folder's files to frames: deep pictures, TIFF stacks, videos, twins, and all that is not used."""

import json
import struct

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from embryoflow.pipelines import api
from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.frames import video
from embryoflow.shared.frames.reader import read_frame
from tests.support import blastocyst, run_in, run_in_process, table, worked, write, write_stills

HOURLY = "start_hours = 1\ninterval_minutes = 60\n"


def pictures(run):
    frames = table(run, "ingest", "frames")
    return frames.assign(grey=[read_frame(run.store, frame).grey for frame in frames.itertuples()])


def left_out(run):
    return table(run, "ingest", "left_out").set_index("item")["reason"].to_dict()


def test_deep_pictures_keep_their_brightness_whatever_hot_pixels_or_text_they_have(tmp_path):
    expected = {f"e{seed}00": blastocyst(seed) for seed in range(6)} | {"dim": blastocyst(9) // 2}
    for name, grey in expected.items():
        deep = grey.astype(np.uint16) * 16
        if name == "e000":
            deep[2, 2] = 4200
        elif name == "e100":
            deep[5:8, 5:8] = deep[118:, 10:110] = 65535
        write(tmp_path / f"a/{name}.png", imaging.png(deep))
    run = run_in(tmp_path, "", until="ingest")
    for frame in pictures(run).itertuples():
        assert np.median(np.abs(frame.grey.astype(int) - expected[frame.embryo])) <= 1
    assert json.loads(run.artifact(("ingest",), "conventions").read())[0]["bits"] == 12


def test_a_tiff_of_several_pages_is_a_z_stack(tmp_path):
    pages = [Image.fromarray(blastocyst(seed)) for seed in range(5)]
    (tmp_path / "a").mkdir()
    pages[0].save(tmp_path / "a/stack.tif", save_all=True, append_images=[*pages[1:], pages[0].resize((32, 32))])
    pages[0].save(tmp_path / "a/preview.tif", save_all=True, append_images=[pages[0].resize((32, 32))])
    pages[0].save(tmp_path / "a/film.tif", save_all=True, append_images=pages[1:], description="ImageJ=1\nframes=5\n")
    run = run_in(tmp_path, "", until="ingest")
    found = pictures(run).sort_values(["embryo", "focal"])
    assert found[["embryo", "focal"]].to_numpy().tolist() == [
        ["preview", 0],
        *(["stack", focal] for focal in range(-2, 3)),
    ]
    assert np.array_equal(found["grey"].tolist(), [pages[0], *pages])
    assert "moments or channels" in left_out(run)["film.tif"]


def numbered(number):
    """A frame whose corner's grey says its number."""
    return imaging.jpeg(
        cv2.circle(np.full((64, 64, 3), 6 * number, np.uint8), (40, 40), 12, (255 - 6 * number,) * 3, 2)
    )


def motion_jpeg(frames, announced):
    def chunk(name, data):
        return name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)

    body, index = b"movi", b""
    for data in frames:
        index += b"00dc" + struct.pack("<3I", 16, len(body), len(data))
        body += chunk(b"00dc", data)
    stream = chunk(b"strh", b"vidsMJPG" + struct.pack("<10I4H", 0, 0, 0, 1, 10, 0, announced, 0, 0, 0, 0, 0, 64, 64))
    stream += chunk(b"strf", struct.pack("<3I2H4s5I", 40, 64, 64, 1, 24, b"MJPG", 0, 0, 0, 0, 0))
    head = chunk(b"avih", struct.pack("<14I", 100_000, 0, 0, 16, announced, 0, 1, 0, 64, 64, 0, 0, 0, 0))
    head = chunk(b"LIST", b"hdrl" + head + chunk(b"LIST", b"strl" + stream))
    return chunk(b"RIFF", b"AVI " + head + chunk(b"LIST", body) + chunk(b"idx1", index))


@pytest.mark.parametrize(
    ("bad", "data", "announced"),
    [(range(11, 21), b"", 40), ([1, 2], b"", 40), ([1, 10, 11], bytes(900), 40), ([], b"", 400), ([], b"", 4)],
)
def test_a_videos_frames_keep_their_hours_whatever_is_dropped_damaged_or_announced(tmp_path, bad, data, announced):
    path = write(
        tmp_path / "a/e.avi", motion_jpeg([data if it in bad else numbered(it) for it in range(1, 41)], announced)
    )
    frames = pictures(run_in(tmp_path, f"layout = 'video'\n{HOURLY}", until="ingest"))
    shown = {it.hours: None if it.grey is None else round(it.grey[:8, :8].mean() / 6) for it in frames.itertuples()}
    assert shown == {hour: None if hour in bad else hour for hour in range(1, 41)}
    assert len(video.list_frames(path, "e.avi")) == 40


def test_the_same_frame_in_several_files_is_one_frame(tmp_path):
    write_stills(tmp_path / "a", ["e100", "e200"])
    write(tmp_path / "a/e100.jpg", imaging.jpeg(blastocyst(0)))
    (tmp_path / "a/backup").mkdir()
    (tmp_path / "a/backup/e200.png").symlink_to(tmp_path / "a/e200.png")
    run = run_in(tmp_path, "", until="ingest")
    assert sorted(table(run, "ingest", "frames")["embryo"]) == ["e100", "e200"]
    assert list(left_out(run).values()) == ["the same frame as another file"] * 2


def test_every_file_that_is_not_used_is_listed_and_what_is_not_data_is_not(tmp_path):
    write_stills(tmp_path / "a", [f"e{number}00" for number in range(20)])
    write(tmp_path / "a/phone.webp", cv2.imencode(".webp", blastocyst(50))[1].tobytes())
    write(tmp_path / "a/mail.JFIF", imaging.jpeg(blastocyst(51)))
    for name in (
        "new.heic",
        "film.avi",
        "broken.jpg",
        "@eaDir/e000.png/SYNOFILE_THUMB_M.jpg",
        "Thumbs.db",
        ".git/x.png",
    ):
        write(tmp_path / "a" / name, "something")
    run = run_in(tmp_path, "")
    assert len(table(run, "ingest", "frames")) == 23
    listed = pd.read_csv(api.export(run, tmp_path / "out").with_name("left_out.csv")).set_index("item")["reason"]
    assert listed.to_dict() == {
        "film.avi": "not a format that is read here (.avi)",
        "new.heic": "not a format that is read here (.heic)",
        str(tmp_path / "a/broken.jpg"): "unreadable",
    }
    api.crop(tmp_path / "a", tmp_path / "crops")
    assert len(pd.read_csv(tmp_path / "crops/crops.csv")) == 25


def test_the_store_and_results_below_the_images_are_not_images(tmp_path):
    write_stills(tmp_path, [f"e{number}00" for number in range(20)])
    recipe = write(tmp_path / "study.toml", '[[sources]]\nname = "a"\nimages = "."\n[split]\nfolds = 2\n')
    site = api.Site(store=str(tmp_path / "store"))
    api.export(run_in_process(recipe, site), tmp_path / "results")
    api.crop(tmp_path, tmp_path / "cropped")
    assert not worked(run_in_process(recipe, site))
    write_stills(tmp_path / "results", ["mine"], 50)
    assert len(table(run_in_process(recipe, site, until="ingest"), "ingest", "frames")) == 21


def test_a_wildcard_may_hide_days_but_not_patients(tmp_path):
    source = "pattern = '**/{embryo}/{hours}h'"
    write_stills(tmp_path / "a", ["day 3/E1/70h", "day 5/E1/110h"])
    assert len(table(run_in(tmp_path, source, until="ingest"), "ingest", "embryos")) == 1
    write_stills(tmp_path / "a", ["Jones/E1/111h"], 5)
    with pytest.raises(EmbryoflowError, match="E1 is in Jones, day 3"):
        run_in(tmp_path, source, until="ingest")


def test_a_table_of_hours_is_matched_as_a_sheet_is(tmp_path):
    write_stills(tmp_path / "a", ["007/1", "007/2", "E-8/1"])
    write(tmp_path / "hours.csv", 'Embryo;Frame;Hours\n7;1;20,5\n"""";2;21\ne 08;1;30\nabsent;1;40\n')
    run = run_in(tmp_path, "pattern = '{embryo}/{frame}'\nhours_table = 'hours.csv'", until="ingest")
    assert table(run, "ingest", "frames").sort_values(["embryo", "moment"])["hours"].tolist() == [20.5, 21, 30]
    assert left_out(run) == {"absent": "no image"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("start_hours = 0\ninterval_minutes = 480", "Frame 100 of e would be at 800 h"),
        (f"{HOURLY}first_frame = 1", "has a frame 0, but frames count from 1"),
        ("first_frame = 0", "needs `interval_minutes`"),
        ("worksheet = 'x'", "need a `sheet`"),
    ],
)
def test_hours_that_cannot_be_and_keys_that_do_not_apply_are_refused(tmp_path, keys, cause):
    write_stills(tmp_path / "a", ["e/0", "e/100"])
    with pytest.raises(EmbryoflowError, match=cause):
        run_in(tmp_path, f"pattern = '{{embryo}}/{{frame}}'\n{keys}", until="ingest")


def test_phases_on_another_time_axis_label_no_frame(real_data, tmp_path):
    (tmp_path / "a").symlink_to(real_data / "nantes")
    run = run_in(tmp_path, "layout = 'nantes'", until="ingest")
    assert left_out(run) == {"RM126-6": "the phases run far past the embryo's last image"}
    assert table(run, "ingest", "stages")["embryo"].nunique() == 6


def test_ordinary_camera_names_are_not_taken_for_z_stacks(tmp_path):
    for day, shift in enumerate((0, 200)):
        picture = np.pad(blastocyst(day, 200), ((shift, 200 - shift), (shift, 200 - shift)), "edge")
        write(tmp_path / f"a/IMG_{day + 1}_101500.png", imaging.png(picture))
    api.crop(tmp_path / "a", tmp_path / "out")
    assert np.diff(pd.read_csv(tmp_path / "out/crops.csv")["x0"]) == pytest.approx(200, abs=10)
