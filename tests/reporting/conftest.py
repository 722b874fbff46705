import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import air_eval
from air_eval import SourceInfo
from air_eval.formats.bundle import Attended, write_bundle
from air_eval.study.step_keys import steps_keys
from air_eval.text.passage import Passage
from air_eval.text.words import word_spans
from air_eval.workflow import report as report_module


@pytest.fixture
def pdflatex():
    """Compile a LaTeX file in its own folder, and return the log."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")

    def compile_file(path):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", path.name]
        done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        return path.with_suffix(".log").read_text(errors="replace")

    return compile_file


@pytest.fixture
def tables_of(monkeypatch):
    """A report whose figures are drawn but not saved, which is most of its time."""
    monkeypatch.setattr(
        report_module, "figure_files", lambda stem, _: {f"{stem}.png": b"", f"{stem}.pdf": b""}
    )
    return lambda study: air_eval.report(study, questions=3)


SCENE = (400, 200)
PROGRAMS = {
    "query": [("select", "cup (1)", []), ("query", "color", [0])],
    "verify": [("select", "cup (1)", []), ("relate", "plate,on,o (2)", [0]), ("verify color", "red", [1])],
    "compare": [("select", "cup (1)", []), ("select", "plate (2)", []), ("same color", "", [0, 1])],
    "global": [("select", "scene", []), ("query", "place", [0])],
}


@pytest.fixture(scope="session")
def new_study():
    """Make a study of questions `000` to `059`, three to a scene. The first cup is at 40–120, 40–100."""

    def make(folder=None, texts=(), images=None):
        rng, scenes, questions = np.random.default_rng(0), {}, {}
        for image in range(20):
            x, y = (40, 40) if image == 0 else rng.integers(0, [300, 120]).tolist()
            cup = {"name": "cup", "x": x, "y": y, "w": 80, "h": 60}
            plate = {"name": "plate", "x": 10 * image, "y": 120, "w": 20 + 8 * image, "h": 30}
            objects = {
                key: box | {"attributes": ["red"], "relations": []}
                for key, box in {"1": cup, "2": plate}.items()
            }
            scenes[f"i{image}"] = {"width": SCENE[0], "height": SCENE[1], "objects": objects}
        for number in range(60):
            kind = list(PROGRAMS)[number % 4]
            questions[f"{number:03}"] = {
                "imageId": f"i{number // 3}",
                "question": texts[number] if number < len(texts) else f"Is thing {number} a {kind} thing?",
                "answer": "yes",
                "types": {"structural": kind},
                "semantic": [dict(zip(("operation", "argument", "dependencies"), s)) for s in PROGRAMS[kind]],
            }
        return air_eval.decompose(folder, questions, scenes, cooccurrence=scenes, images=images)

    return make


@pytest.fixture(scope="session")
def add_source():
    """Score seeded random grids on some questions; with `answered`, on random probabilities too.

    A model is right where its probability is over 0.3. For people the number is their share.
    """

    def add(study, name, numbers=range(60), *, answered=True, frames=(), **options):
        rng = np.random.default_rng(list(name.encode()))
        maps = {f"{number:03}": rng.random((*frames, 4, 6)) ** 4 for number in numbers}
        answers = {key: rng.random() for key in maps}
        if options.get("info") is None or options["info"].kind == "model":
            answers = {
                key: {"p_correct": p, "prediction": "yes" if p > 0.3 else "no"} for key, p in answers.items()
            }
        options.setdefault("answers", answers if answered else None)
        air_eval.score(study, maps, name=name, **options)

    return add


@pytest.fixture(scope="session")
def paper_study(new_study, add_source, tmp_path_factory):
    """Humans, two families and an oracle. H-Inc lacks the questions from 36 on, and B-x those below 6."""
    study = new_study(tmp_path_factory.mktemp("paper") / "study")
    human = SourceInfo("human", "time", ("0–1 s", "1–2 s"), simulated=True)
    add_source(study, "A-x", metrics=["mass"])
    add_source(study, "H-Tot", range(48), frames=[2], info=human)
    add_source(study, "H-Inc", range(36), answered=False, frames=[2], info=human)
    add_source(study, "B-x", range(6, 60), info=SourceInfo(supervised=True))
    add_source(study, "A-y", answered=False)
    air_eval.score_baseline(study, "oracle")
    return study


@pytest.fixture(scope="session")
def paper_report(paper_study):
    return air_eval.report(paper_study, questions=40)


@pytest.fixture(scope="session")
def photo_study(new_study, tmp_path_factory):
    """The first scene, 400×200, has a 100×300 photo of a red cup on green; the source `cup` looks at it."""
    folder = tmp_path_factory.mktemp("photos")
    (folder / "images").mkdir()
    photo = Image.new("RGB", (100, 300), (0, 120, 0))
    photo.paste((255, 0, 0), (10, 60, 30, 150))
    photo.save(folder / "images" / "i0.png")
    (folder / "images" / "i1.png").write_text("not a picture")
    text = "</script><img src=x onerror=alert(1)> $a_b$ & 100% | 注意?"
    study = new_study(folder / "study", [text], folder / "images")
    heat = np.zeros((100, 200))
    heat[20:50, 20:60] = 1
    air_eval.score(study, {"000": heat}, name="cup")
    return study


@pytest.fixture(scope="session")
def ring_study(tmp_path_factory):
    """A 30×30 striped photo. Row 10 of the mask is filled from 3 to 7, 13 to 17 and 22 to 26."""
    folder = tmp_path_factory.mktemp("ring")
    stripes = np.where(np.arange(30)[:, None] % 2, (200, 0, 0), (0, 0, 200)).astype(np.uint8)
    Image.fromarray(np.tile(stripes, (30, 1, 1))).save(folder / "tiny.png")
    mask = np.zeros((30, 30), bool)
    mask[3:17, 3:17] = mask[8:12, 22:26] = True
    mask[7:13, 7:13] = False
    step = {"operation": "find", "words": "the <b>ring", "regions": [{"mask": mask}, {"box": [2, 20, 9, 24]}]}
    records = [
        {"question_id": "ring", "steps": [step], "answer": ["yes", "sure"], "tags": {"kind": "round"}},
        {"question_id": "plain", "steps": [step | {"words": "another"}]},
    ]
    records = [record | {"image": "tiny"} for record in records]
    study = air_eval.decompose(folder / "study", steps=records, images=folder)
    air_eval.score(study, {"ring": mask.astype(float), "plain": np.eye(3)}, name="A")
    return study


@pytest.fixture(scope="session")
def named_study(tmp_path_factory):
    """A cup at the top left and a plate at the bottom right. Only `q0` has a third step, which has no map.

    `reads` has layers and the maps of the question's words, `unkept` the same without pictures, and `writes`
    those of a reply's words. The whole maps are on the top right. In `q3`, the steps' maps are swapped.
    """
    folder = tmp_path_factory.mktemp("named")
    found = [
        {"operation": "find", "words": "red cup", "regions": [{"box": [5, 5, 45, 35]}]},
        {"operation": "find", "words": "plate", "regions": [{"box": [60, 45, 90, 75]}]},
    ]
    records = [
        {"question_id": f"q{n}", "image": f"i{n}", "width": 100, "height": 80}
        | {"question": "Is the red cup by the plate?", "steps": found}
        for n in range(8)
    ]
    records[0]["steps"] = [*found, {"operation": "join", "after": [0, 1]}]
    study = air_eval.decompose(folder / "study", steps=records)
    rng = np.random.default_rng(0)
    text = "I see a <b>plate & more.\nThen a red cup is beside that plate, " + "and so on " * 30
    spans = word_spans(text)

    def attended(question_id, key, writes):
        cup, whole, _, plate = np.eye(4).reshape(4, 2, 2) + rng.random((4, 2, 2)) / 10
        own = [plate, cup] if question_id == "q3" else [cup, plate, None][: 2 + (question_id == "q0")]
        reply = Passage(text, spans, rng.random((len(spans), 2, 2)), is_cut_off=True)
        more = {"reply": reply} if writes else {"frames": np.stack([whole, cup])}
        return Attended(question_id, whole, steps=own, steps_key=key, **more)

    ids = study.catalog.ids
    for name, origin in {"reads": "question", "writes": "reply"}.items():
        records = [attended(*own, origin == "reply") for own in zip(ids, steps_keys(study, ids))]
        write_bundle(folder / f"{name}.npz", records, SourceInfo(settings={"step maps": origin}))
        air_eval.score(study, folder / f"{name}.npz", name=name)
    air_eval.score(study, folder / "reads.npz", name="unkept", keep_maps=0)
    return study
