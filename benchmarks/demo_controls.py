"""Did the demo's models learn? Compare them with a model that sees no image, and with their untrained selves.

    air demo
    python benchmarks/demo_controls.py air-demo

The demo's folder is only read.
"""

import argparse
import json
import tempfile
from pathlib import Path

import air_eval as air
from air_cli.output import print_table
from air_eval.demo import MODELS, SIZES, train_and_attend
from air_eval.synthetic.world import World


def controls(demo: Path, scratch: Path) -> list[dict[str, object]]:
    made, world, trained = (
        json.loads((demo / "demo.json").read_text()),
        World(demo / "world"),
        air.open_study(demo),
    )
    training, unseen = (
        air.load_dataset(world.questions(s), world.features("object")) for s in ("train", "val")
    )
    options = {"preset": "small", "settings": SIZES[made["size"]].recipe, "seed": made["seed"], "quiet": True}
    blind = air.train("question-only", training, scratch / "blind", validation=unseen, **options)
    untrained = air.decompose(scratch / "study", world.questions("val"), world.scene_graphs("val"))
    rows = []
    for name in MODELS:
        air.score(untrained, train_and_attend(name, demo, scratch, {"epochs": 0}, made["seed"]), name=name)
        answers = air.predict(demo / "checkpoints" / name.lower(), world.questions("val"))
        rows.append(
            {
                "model": name,
                "accuracy": answers.accuracy,
                "question only": blind.accuracy,
                "AiR-E": float(trained.scores(name)["air_e"].mean()),
                "untrained": float(untrained.scores(name)["air_e"].mean()),
            }
        )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("demo", type=Path, help="the folder of `air demo`")
    with tempfile.TemporaryDirectory() as folder:
        print_table(controls(parser.parse_args().demo, Path(folder)))
