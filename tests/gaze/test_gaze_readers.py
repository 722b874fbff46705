import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from air_eval.datasets.air_d.answers import find_responses
from air_eval.errors import AirError, gathering_doubts
from air_eval.gaze.layout import TableLayout
from air_eval.workflow.gaze_files import looks_like_gaze, read_gaze

SIZES = {"0123": (400, 200), "123": (100, 200)}
RIGHT = {"0123": "red", "123": "blue"}
# Question, subject, answer, then x and y as fractions, and start and end in ms.
TRIALS = [
    ("0123", "AL", "Red.", [(0.25, 0.25, 0, 900), (0.125, 0.5, 950, 1400), (0.5, 0.25, 2000, 2300)]),
    ("0123", "AR", "faild", [(0.75, 0.75, 100, 400), (0.5, 0.875, 1000, 1300)]),
    ("123", "AL", "blue", [(0.5, 0.5, 50, 350)]),
]
EXPECTED = sorted((q, s, float(a != "faild"), *row) for q, s, a, rows in TRIALS for row in rows)
ACCURACY = {"0123": 0.5, "123": 1.0}


def read(source, catalog, **options):
    """Sorted fixations like `EXPECTED`, the accuracy, and what was left out."""
    gaze, accuracy = read_gaze(source, catalog, **options)
    numbers = np.hstack([gaze.positions, gaze.times * 1000]).round(6).tolist()
    rows = [
        (catalog.ids[gaze.questions[trial]], gaze.subjects[trial], gaze.correct[trial], *row)
        for trial, row in zip(gaze.trial, numbers)
    ]
    shares = accuracy and dict(zip(accuracy.question_ids, accuracy.performance))
    return sorted(rows), shares, dict(gaze.left_out)


def scanpaths(scale=1):
    records = []
    for question, subject, said, rows in TRIALS:
        (x, y, start, end), (width, height) = np.array(rows).T, np.array(SIZES[question]) * scale
        gaze = {
            "X": x * width,
            "Y": y * height,
            "T_start": start,
            "T_end": end,
            "width": width,
            "height": height,
        }
        about = {
            "question_id": question,
            "subject": subject,
            "answer": RIGHT[question],
            "subject_answer": said,
        }
        records.append(about | {key: value.tolist() for key, value in gaze.items()})
    return records


def save_trial(folder, question, subject, xy, times):
    (folder / "fix" / question).mkdir(parents=True, exist_ok=True)
    fields = {"xy": np.array(xy, float), "t": np.array(times, np.uint16)}
    savemat(folder / "fix" / question / f"{subject}.mat", fields, do_compression=True)


@pytest.fixture
def air_d(tmp_path):
    folder = tmp_path / "air-fixations"
    answers = {"accuracy": ACCURACY, "question": {}, "answer": RIGHT, "AL": {}, "AR": {"123": float("nan")}}
    for question, subject, said, rows in TRIALS:
        save_trial(folder, question, subject, np.array(rows)[:, :2] * SIZES[question], np.array(rows)[:, 2:])
        answers[subject][question] = said
    (folder / "consolidated_answers.json").write_text(json.dumps(answers))
    (folder / "fix/.DS_Store").write_text("")
    (folder / "fix/123/._AL.mat").write_text("")
    return folder


def test_air_d_as_a_folder_and_as_a_zip(air_d, catalog, monkeypatch):
    monkeypatch.setattr("air_eval.datasets.air_d.fixations.BATCH", 2)
    archive = shutil.make_archive(air_d.parent / "download/fixations", "zip", air_d.parent, air_d.name)
    for path in (air_d, air_d / "fix", archive):
        assert looks_like_gaze(path)
        assert read(path, catalog) == (EXPECTED, ACCURACY, {})
    assert read(air_d.parent, catalog) == (EXPECTED, ACCURACY, {})


def test_answers_are_found_beside_the_maps(air_d):
    (maps := air_d.parent / "AiR-D").mkdir()
    assert not looks_like_gaze(maps) and not looks_like_gaze(air_d.parent)
    assert find_responses(maps) == find_responses(air_d.parent) == air_d / "consolidated_answers.json"
    shutil.make_archive(air_d, "zip", air_d.parent, air_d.name)
    shutil.rmtree(air_d)
    assert find_responses(maps).parts[-3:] == (
        "air-fixations.zip",
        "air-fixations",
        "consolidated_answers.json",
    )


def test_bad_trials_and_fixations_are_left_out_and_counted(air_d, catalog):
    save_trial(air_d, "123", "empty", np.zeros((0, 0)), np.zeros((0, 0)))
    save_trial(air_d, "123", "uneven", [[1, 1], [2, 2]], [[0, 100]])
    save_trial(air_d, "999", "AL", [[1, 1]], [[0, 100]])
    xy, times = [[-1, 5], [5, 201], [np.nan, 5], [5, 5]], [[0, 100], [200, 300], [400, 500], [700, 600]]
    save_trial(air_d, "123", "astray", xy, times)
    whole = (air_d / "fix/123/AL.mat").read_bytes()
    for length in (0, 60, 140, len(whole) - 5):
        (air_d / f"fix/123/cut{length}.mat").write_bytes(whole[:length])
    left_out = {
        "trials of unknown questions": 1,
        "broken trials": 5,
        "empty trials": 1,
        "fixations with no position": 1,
        "fixations with broken times": 1,
        "fixations off the image": 2,
    }
    assert read(air_d, catalog) == (EXPECTED, ACCURACY, left_out)


def test_scanpaths_on_another_scale_gzipped_in_parts_or_in_memory(tmp_path, catalog):
    records = scanpaths(scale=2)
    records[0]["accuracy"] = float("nan")
    paths = [tmp_path / "train.json", tmp_path / "test.json.gz"]
    paths[0].write_text(json.dumps(records[:1], indent=2), "utf-8-sig")
    paths[1].write_bytes(gzip.compress(json.dumps(records[1:]).encode()))
    unsized = [{k: v for k, v in r.items() if k not in ("width", "height", "answer")} for r in scanpaths()]
    arrays = [record | {"X": np.array(record["X"])} for record in records]
    assert all(map(looks_like_gaze, paths))
    for source in (paths, tmp_path, arrays, unsized):
        assert read(source, catalog) == (EXPECTED, ACCURACY, {})


def test_attention_json_is_not_gaze(tmp_path):
    (tmp_path / "a.json").write_text('[{"questionId": "7", "attention": [[1]]}]')
    assert not looks_like_gaze(tmp_path / "a.json")


def test_a_trial_given_twice(catalog):
    records = scanpaths()
    assert read([*records, records[0]], catalog) == (EXPECTED, ACCURACY, {"repeated trials": 1})
    with pytest.raises(AirError, match="'AL' is given twice for '0123'"):
        read([*records, records[0] | {"subject_answer": "green"}], catalog)


def test_a_person_whose_gaze_was_lost_still_counts_in_accuracy(catalog):
    lost = scanpaths()[2] | {"subject": "AR", "subject_answer": "red", "X": []}
    assert read([*scanpaths(), lost], catalog) == (EXPECTED, {"0123": 0.5, "123": 0.5}, {"broken trials": 1})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question_id": 123}, "leading zeros"),
        ({"question_id": "9"}, "none of its ids"),
        ({"T_start": [0.05], "T_end": [0.35]}, "milliseconds"),
        ({"X": [0.5], "Y": [0.5]}, "in 0–1"),
        ({"X": [900]}, "1 fixations off the image"),
        ({"X": ["left"]}, r"\$\[0\].X\[0\]"),
    ],
)
def test_a_mistake_in_scanpaths_names_its_cause(catalog, change, message):
    with pytest.raises(AirError, match=message):
        read([scanpaths()[2] | change], catalog)


def frame(boxes=None):
    """The trials as a table, with each question's image at its box on a screen."""
    boxes = boxes or {question: (0, 0, *size) for question, size in SIZES.items()}
    rows = [
        (
            subject,
            1 + (q == "123"),
            q,
            said,
            left + x * width,
            top + y * height,
            start,
            end,
            left,
            top,
            width,
            height,
        )
        for q, subject, said, fixations in TRIALS
        for left, top, width, height in [boxes[q]]
        for x, y, start, end in fixations
    ]
    names = "subject trial question_id response x y start end L T W H"
    return pd.DataFrame(rows, columns=names.split())


@pytest.mark.parametrize(
    ("placement", "wide", "tall"),
    [
        ("pixels", (0, 0, 400, 200), (0, 0, 100, 200)),
        ("fractions", (0, 0, 1, 1), (0, 0, 1, 1)),
        ("fit:1000x800", (0, 150, 1000, 500), (300, 0, 400, 800)),
        ("center:1000x800", (300, 300, 400, 200), (450, 300, 100, 200)),
        ("box:10,20,640,480", (10, 20, 640, 480), (10, 20, 640, 480)),
        ("box:L,T,W,480", (5, 6, 700, 480), (70, 80, 90, 480)),
    ],
)
def test_every_placement(catalog, placement, wide, tall):
    table = frame({"0123": wide, "123": tall})
    assert read(table, catalog, layout=TableLayout(placement)) == (EXPECTED, ACCURACY, {})


@pytest.mark.parametrize(
    "save",
    [
        lambda table, path: table.to_csv(path),
        lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
        lambda table, path: table.rename(columns=str.upper).to_csv(path, sep="\t", encoding="utf-16"),
        lambda table, path: path.write_text("Study: x, y\n\n" + table.to_csv().replace("\n", "\r\n,,\r\n")),
        lambda table, path: table[::-1].to_csv(path),
    ],
    ids=["plain", "decimal commas", "utf-16 capitals", "title and blank rows", "reversed"],
)
def test_tables_as_people_save_them(tmp_path, catalog, save):
    save(frame(), tmp_path / "gaze.csv")
    assert read(tmp_path / "gaze.csv", catalog, layout=TableLayout("pixels")) == (EXPECTED, ACCURACY, {})


@pytest.mark.parametrize("word", ["NA", "NaN", "NULL", "#N/A", "", ".", None])
@pytest.mark.parametrize("route", ["table", "trials", "answers", "scanpaths", "consolidated"])
def test_a_missing_answer_is_neither_right_nor_wrong(tmp_path, catalog, air_d, route, word):
    table = frame().assign(response=lambda t: t.response.where(t.subject == "AL", word))
    table.to_csv(path := tmp_path / "gaze.csv")
    bare, layout = table.drop(columns="response"), TableLayout("pixels")
    if route == "scanpaths":
        records = scanpaths()
        records[0]["answer"] = records[1]["subject_answer"] = word
        gaze, accuracy = read_gaze(records, catalog)
    elif route == "consolidated":
        said = {"AL": {"0123": "red", "123": "blue"}, "AR": {"0123": word}, "answer": {"123": float("nan")}}
        gaze, accuracy = read_gaze(air_d, catalog, answers={"accuracy": dict.fromkeys(RIGHT, 1)} | said)
    elif route == "trials":
        gaze, accuracy = read_gaze(bare, catalog, layout=TableLayout("pixels", trials=path))
    else:
        source, answers = (path, None) if route == "table" else (bare, path)
        gaze, accuracy = read_gaze(source, catalog, layout=layout, answers=answers)
    np.testing.assert_array_equal(gaze.correct, [1, np.nan, 1])
    assert accuracy.performance.tolist() == [1, 1]


def test_a_flag_that_counts_a_missing_answer_as_wrong_is_doubted(catalog):
    table = frame().replace({"faild": "NA"}).assign(correct=lambda t: t.subject == "AL")
    with gathering_doubts() as doubts:
        assert read(table, catalog, layout=TableLayout("pixels")) == (EXPECTED, ACCURACY, {})
    assert doubts == ["1 missing answers count as wrong, because their `correct` flag says so."]


def test_fixations_off_the_image_are_counted_then_doubted_then_refused(catalog):
    def doubts_with(off):
        x = [50] * (30 - off) + [500] * off
        with gathering_doubts() as doubts:
            left_out = read([{"question_id": "123", "subject": "AL", "X": x, "Y": [50] * 30}], catalog)[2]
        assert left_out == {"fixations off the image": off}
        return doubts

    assert doubts_with(6) == []
    assert doubts_with(15)[0].startswith("15 of 30 fixations are off the image")
    with pytest.raises(AirError, match=r"16 of 30 fixations are off the image.*placement="):
        doubts_with(16)


def test_plain_decimals_are_not_taken_for_thousands(catalog):
    for x in (["100", "50.125", "199.875"], ["100", "50.125", "0.5"], ["1.250", "50.125", "7"]):
        gaze, _ = read_gaze(frame()[:3].assign(x=x), catalog, layout=TableLayout("pixels"))
        np.testing.assert_allclose(gaze.positions[:, 0] * 400, np.array(x, float))


def test_named_columns_seconds_and_an_onset_column(catalog):
    table = frame().rename(columns={"x": "gx", "subject": "who"}).assign(x=0, shown=lambda t: t.trial + 0.3)
    table = table.assign(start=table.start / 1000 + table.shown, length=(table.end - table.start) / 1000)
    layout = TableLayout("pixels", {"x": "gx", "subject": "who", "duration": "length"}, "s", onset="shown")
    assert read(table, catalog, layout=layout) == (EXPECTED, ACCURACY, {})


def test_questions_from_a_trial_list_and_answers_from_a_third_table(catalog):
    table = frame()
    answers = table[["subject", "question_id", "response"]]
    trials = pd.DataFrame({"trial": [1.0, 2.0], "question_id": ["0123", "123"]})
    practice = table[:1].assign(trial=0)
    table = pd.concat([practice, table]).drop(columns=["question_id", "response"])
    found = read(table, catalog, layout=TableLayout("pixels", trials=trials), answers=answers)
    assert found == (EXPECTED, ACCURACY, {"fixations outside every trial": 1})


def test_continuous_recordings_one_file_a_person(tmp_path, catalog):
    table = frame().assign(onset=lambda t: t.trial * 10_000)
    for subject, rows in table.assign(start=table.start + table.onset, end=table.end + table.onset).groupby(
        "subject"
    ):
        between = rows[:1].assign(start=14_000, end=14_300)
        pd.concat([rows, between])[["x", "y", "start", "end"]].to_csv(tmp_path / f"{subject}.tsv", sep="\t")
    trials = table[["subject", "question_id", "response"]].assign(image_onset=table.onset).drop_duplicates()
    trials.assign(image_offset=trials.image_onset + 3000).to_csv(tmp_path / "trials.csv")
    layout = TableLayout("pixels", trials=tmp_path / "trials.csv")
    assert read(tmp_path, catalog, layout=layout) == (
        EXPECTED,
        ACCURACY,
        {"fixations outside every trial": 2},
    )


@pytest.mark.parametrize("by_time", [False, True])
def test_listed_trials_count_once_whether_recorded_in_parts_or_not_at_all(tmp_path, catalog, by_time):
    table = frame().assign(image_onset=lambda t: t.trial * 10_000)
    table = table.assign(start=table.start + table.image_onset, end=table.end + table.image_onset)
    for trial, rows in table.groupby("trial"):
        rows[["subject", "x", "y", "start", "end", *["trial"] * (not by_time)]].to_csv(
            tmp_path / f"{trial}.csv"
        )
    trials = table[["subject", "trial", "question_id", "response", "image_onset"]].drop_duplicates()
    unrecorded = trials[-1:].assign(subject="AR", response="red")
    trials = pd.concat([trials, unrecorded, unrecorded.assign(subject="no file")])
    layout = TableLayout("pixels", trials=trials.assign(image_offset=trials.image_onset + 3000))
    assert read(tmp_path, catalog, layout=layout) == (
        EXPECTED,
        {"0123": 0.5, "123": 0.5},
        {"empty trials": 1},
    )


def test_subjects_are_matched_across_files(catalog, caplog):
    def answers(*names):
        rows = zip(names, ["0123", "0123", "123"], [1, 0, 1])
        return pd.DataFrame(rows, columns=["subject", "question_id", "correct"])

    records = [record | {"subject": name} for record, name in zip(scanpaths(), ["Zoe\u0308", "01", " Zoë"])]
    gaze, _ = read_gaze(records, catalog, answers=answers("Zoë", "01", "Zoë"))
    assert (gaze.subjects, gaze.correct.tolist(), caplog.text) == (["Zoë", "01", "Zoë"], [1, 0, 1], "")
    for names in (("Zoë", 1, "Zoë"), ("ZOË", "01", "Zoë")):
        with pytest.raises(AirError, match="one subject"):
            read_gaze(records, catalog, answers=answers(*names))
    read_gaze(records, catalog, answers=answers("Zoë", "02", "Zoë"))
    assert "lacks 1 of the subjects who have gaze: '01'" in caplog.text


def test_a_row_for_each_gaze_sample_is_one_fixation(catalog):
    table = frame().assign(duration=lambda t: t.end - t.start, GazeEventType="Fixation").drop(columns="end")
    samples = [table.assign(start=(table.start + lag) * 1000) for lag in (0, 8, 16)]
    saccades = table.assign(GazeEventType="Saccade", x=None)
    lost = saccades[5:].assign(subject="AR", GazeEventType="EyesNotFound")
    layout = TableLayout("pixels", time_unit="us", duration_unit="ms")
    left_out = {"empty trials": 1, "rows that are not fixations": 7, "rows that repeat a fixation": 12}
    assert read(pd.concat([*samples, saccades, lost]), catalog, layout=layout) == (
        EXPECTED,
        ACCURACY,
        left_out,
    )


def test_a_file_that_is_one_trial(catalog):
    table = frame().loc[5:, ["subject", "x", "y", "start", "end"]]
    layout = TableLayout("pixels", trials=[{"question_id": "123", "correct": True}])
    assert read(table, catalog, layout=layout) == (EXPECTED[5:], {"123": 1.0}, {})


def test_fixations_before_the_image_and_after_until(catalog):
    rows, _, left_out = read(frame(), catalog, layout=TableLayout("pixels", onset=60), until=1.5)
    assert sorted(row[5] for row in rows) == [40, 890, 940]
    assert left_out == {"fixations that start before the image": 2, "fixations after 1.5 s": 1}


@pytest.mark.parametrize(
    ("change", "layout", "message"),
    [
        (None, {"placement": None}, "Give .*placement="),
        (None, {"placement": "box:0,0,0,9"}, "not understood"),
        (None, {"columns": {"trial": "block"}}, "no column named block. Its columns: subject"),
        (None, {"columns": {"gaze": "x"}}, "not a column's role"),
        (None, {"time_unit": "us"}, "time_unit="),
        (None, {"time_unit": "min"}, "not a time unit"),
        (lambda t: t.assign(start=t.start + 9e4, end=t.end + 9e4), {}, "onset="),
        (lambda t: t.assign(start=t.start + 9e3, end=t.end + 9e3, image_onset=9), {}, "after 'image_onset'"),
        (None, {"trials": [{"subject": "al", "trial": 1, "qid": "7"}]}, "'AL' and 'al' one subject"),
        (
            lambda t: t.drop(columns="trial"),
            {"trials": [{"qid": "7", "image_onset": 5e6, "image_offset": 8e6}]},
            "no fixation starts within a trial",
        ),
        (lambda t: t.drop(columns="question_id"), {}, "trials="),
        (lambda t: t.drop(columns="subject"), {}, "'response' changes within one trial"),
        (lambda t: t.drop(columns=["subject", "response"]), {}, "overlap"),
        (lambda t: t.assign(question_id=t.question_id.astype(int)), {}, "leading zeros"),
        (lambda t: t.assign(subject=["al", *t.subject[1:]]), {}, "'al' and 'AL' one subject"),
        (lambda t: t.assign(start=["1.250", *["0,5"] * 5]), {}, "thousands or decimals"),
        (lambda t: t.assign(x=["980", "1.250", *"1234"]), {}, "'1.250' could be for thousands"),
        (lambda t: t.assign(start="1,250"), {}, "thousands or decimals"),
        (None, {"trials": [{"trial": 8, "qid": "7"}]}, "none of its trials.*'1', '2'.*'8'"),
        (None, {"trials": [{"trial": 1, "qid": "7"}, {"trial": 1, "qid": "123"}]}, "given twice"),
    ],
)
def test_a_mistake_in_a_table_names_its_cause(catalog, change, layout, message):
    with pytest.raises(AirError, match=message):
        read(
            frame().pipe(change or pd.DataFrame),
            catalog,
            layout=TableLayout(**{"placement": "pixels"} | layout),
        )


def test_a_real_eyelink_report(data, catalog):
    path = data / "gaze/eyelink_report.csv"
    report = pd.read_csv(path)
    trials = report[["participant_id", "TRIAL_INDEX"]].drop_duplicates().assign(question_id="7")
    gaze, _ = read_gaze(path, catalog, layout=TableLayout("box:0,0,2560,1440", onset="first", trials=trials))
    first = report.groupby(["participant_id", "TRIAL_INDEX"]).CURRENT_FIX_START.transform("min")
    np.testing.assert_allclose(gaze.positions * (2560, 1440), report[["CURRENT_FIX_X", "CURRENT_FIX_Y"]])
    np.testing.assert_allclose(gaze.times[:, 0] * 1000, report.CURRENT_FIX_START - first)
    assert gaze.correct[gaze.trial].tolist() == report.is_correct.tolist()


def test_a_real_tobii_export(data, catalog):
    path = data / "gaze/tobii_studio.tsv"
    trials = [{"question_id": "7", "image_onset": 1000, "image_offset": 9000}]
    gaze, accuracy = read_gaze(path, catalog, layout=TableLayout("box:0,0,1280,1024", trials=trials))
    export = pd.read_csv(path, sep="\t", skiprows=18).query("1000 <= Timestamp < 9000")
    np.testing.assert_allclose(gaze.positions * (1280, 1024), export.iloc[:, 3:5])
    np.testing.assert_allclose(gaze.times[:, 1] * 1000, export.Timestamp + export.FixationDuration - 1000)
    assert (gaze.subjects, accuracy) == (["tobii_studio"], None)
