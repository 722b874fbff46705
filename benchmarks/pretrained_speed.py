"""The time of `attend`, `sweep` and `causal`, beside the model's floor and the usual recipe.

    python -m benchmarks.pretrained_speed GQA_FOLDER MODEL [--resolution PIXELS] [--photos N] [--questions N]

Photos have from one to `--questions` questions, in turn. All runs in float32 on the CPU, and is timed without
loading the model. The floor is the model's own `generate`, in batches, on one question a photo that has been
preprocessed already. The usual recipe takes one question at a time, with `output_attentions`.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import air_eval
from air_cli.output import print_table
from air_eval.formats.photos import Photos
from air_eval.runtime.linear import through_onednn
from air_eval.vlm.photos import gather_photos
from benchmarks.usual_ways import answers_alone, floor, one_at_a_time

FLOOR_BATCH = 8


def sample(gqa: Path, photos: int, most_questions: int) -> air_eval.Study:
    known, by_photo = {path.stem for path in Photos(gqa / "images").paths()}, dict[str, list[Any]]()
    for key, one in json.loads((gqa / "questions.json").read_bytes()).items():
        if one.get("question") and one["imageId"] in known:
            by_photo.setdefault(one["imageId"], []).append((key, one))
    fullest = sorted(by_photo.values(), key=len, reverse=True)[:photos]
    questions = dict(
        pair for number, own in enumerate(fullest) for pair in own[: 1 + number % most_questions]
    )
    scenes = gqa / "scene_graphs.json"
    return air_eval.decompose(None, questions, scenes, cooccurrence=scenes, images=gqa / "images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gqa", type=Path)
    parser.add_argument("model")
    parser.add_argument("--resolution", type=int)
    parser.add_argument("--photos", type=int, default=16)
    parser.add_argument("--questions", type=int, default=2)
    options = parser.parse_args()
    study, rows = sample(options.gqa, options.photos, options.questions), []
    adapter = air_eval.load_pretrained(options.model, device="cpu", resolution=options.resolution)
    photos = gather_photos(study)[0]

    def timed(way: str, job: Callable[[], Any]) -> Any:
        wall, processor = time.perf_counter(), time.process_time()
        result = job()
        rows.append({"way": way, "s": time.perf_counter() - wall, "CPU s": time.process_time() - processor})
        return result

    with tempfile.TemporaryDirectory() as folder:
        os.environ["AIR_CACHE"] = folder
        usual = timed("usual recipe", partial(one_at_a_time, adapter, photos))
        timed("floor, with torch's own kernels", bare := floor(adapter, photos, FLOOR_BATCH))
        with through_onednn(adapter.model):
            timed("floor, with oneDNN's", bare)
        timed("our answers alone", partial(answers_alone, adapter, photos))
        out = timed("attend", partial(air_eval.attend, adapter, study, Path(folder, "maps.npz"))).path
        for name, command in (("sweep", air_eval.sweep_heads), ("causal", air_eval.causal_check)):
            timed(f"{name}, no features kept", partial(command, adapter, study, cache=0))
            timed(f"{name} after attend", partial(command, adapter, study))
        timed("causal again", partial(air_eval.causal_check, adapter, study))
        air_eval.score(study, out)
    ids = [one for photo in photos for one in photo.question_ids]
    ours = study.answers("maps").set_index("question_id").loc[ids, "prediction"].tolist()
    print_table(rows, f"{len(ids)} questions on {len(photos)} photos")
    if ours != usual:
        raise SystemExit(f"The answers differ: {ours} and {usual}")


if __name__ == "__main__":
    main()
