import json
import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

import air_eval as air
from air_cli.main import app
from air_eval.demo import MODELS, SIZES, feature_kind, train_and_attend
from air_eval.synthetic.world import WorldSize, write_world


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    result = CliRunner().invoke(
        app, ["demo", str(folder), "--size", "tiny", "--json"], catch_exceptions=False
    )
    return folder, json.loads(result.stdout)


def test_it_ends_with_the_four_tables_and_the_figure_of_all_eight_models(demo):
    folder, printed = demo
    assert [row["source"] for row in printed["sources"]] == ["H-Tot", "H-Cor", "H-Inc", *MODELS]
    tables = [(folder / f"report/tables/table-{number}.md").read_text() for number in (1, 2, 3, 4)]
    assert all("Synthetic data" in table and "simulated" in table for table in tables)
    assert [sum(f"| {name} |" in table for table in tables) for name in MODELS] == [2] * 8
    assert (folder / "report/spatiotemporal.png").stat().st_size > 10_000
    assert "Synthetic data" in (folder / printed["report"]).read_text()
    assert air.open_study(folder).photo("0000000").is_file()


def test_a_moved_demo_with_a_model_missing_goes_on_to_the_same_result(demo, tmp_path):
    folder = shutil.copytree(demo[0], tmp_path / "moved")
    shutil.rmtree(folder / "checkpoints/mutan-o-soft")
    kept = folder / "checkpoints/mfb-o-soft/model.safetensors"
    written = kept.stat().st_mtime_ns
    again = air.run_demo(folder, size="tiny")
    pd.testing.assert_frame_equal(again.sources, pd.DataFrame(demo[1]["sources"]))
    assert kept.stat().st_mtime_ns == written


def test_other_folders_are_left_alone(demo, tmp_path):
    with pytest.raises(air.AirError, match="another demo"):
        air.run_demo(demo[0], size="tiny", seed=1)
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(air.AirError, match="did not make"):
        air.run_demo(tmp_path, size="tiny", replace=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_the_demos_recipe_beats_a_blind_model_and_untrained_attention(tmp_path):
    """One model on a smaller world. benchmarks/demo_controls.py checks all eight of a full demo."""
    name, recipe = "MUTAN-O-Trans", SIZES["full"].recipe
    world = write_world(tmp_path / "world", WorldSize(train_scenes=500, val_scenes=60, observed=0))
    study = air.decompose(tmp_path, world.questions("val"), world.scene_graphs("val"))
    for stage, settings in (("trained", recipe), ("untrained", {"epochs": 0})):
        air.score(study, train_and_attend(name, tmp_path, tmp_path / stage, settings, seed=0), name=stage)
    data = air.load_dataset(world.questions("train"), world.features(feature_kind(name)))
    air.train("question-only", data, tmp_path / "blind", preset="small", settings=recipe, quiet=True)
    seeing, blind = (
        air.predict(tmp_path / run, world.questions("val")).accuracy
        for run in (f"trained/checkpoints/{name.lower()}", "blind")
    )
    assert seeing > blind + 0.05
    assert study.scores("trained")["air_e"].mean() > study.scores("untrained")["air_e"].mean() + 0.3
