"""Time `air score` on COCO's masks, beside the same regions' boxes.

    python benchmarks/masks.py instances.json [--grids 100000] [--side 24]

A question is an image of the file, with a step for each category. The images are repeated until there are
enough. In `repeated` the repeats share their masks, as when many questions or maps fall on one photo. In
`distinct` each repeat's polygons are moved a little, so that no two questions share a mask.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import typer
from timing import air, measure

import air_eval
from air_cli.output import print_table


def records(content: dict[str, Any], count: int, kind: str) -> Iterator[dict[str, Any]]:
    rng, things = np.random.default_rng(0), defaultdict(lambda: defaultdict(list))
    for thing in content["annotations"]:
        things[thing["image_id"]][thing["category_id"]].append(thing)
    images = [image for image in content["images"] if image["id"] in things]

    def region(thing: dict[str, Any]) -> dict[str, Any]:
        (x, y, w, h), shape = thing["bbox"], thing["segmentation"]
        if kind == "boxes":
            return {"box": [x, y, x + w, y + h]}
        if isinstance(shape, dict):
            return {"rle": shape}
        moves = (rng.uniform(-1, 1, len(part)) * (kind == "distinct") for part in shape)
        return {"polygon": [(move + part).round(2).tolist() for move, part in zip(moves, shape)]}

    for number in range(count):
        image = images[number % len(images)]
        steps = [
            {"operation": "find", "regions": list(map(region, own))} for own in things[image["id"]].values()
        ]
        size = {"width": image["width"], "height": image["height"]}
        yield {"question_id": number, "image": str(number), "steps": steps} | size


def write_maps(folder: Path, count: int, sides: list[int]) -> dict[str, list[object]]:
    """Each job's arguments for `air score`."""
    rng, jobs = np.random.default_rng(0), {}
    for side in sides:
        grids, path = rng.random((count, side, side), np.float32), folder / f"{side}.npz"
        air_eval.write_bundle(path, (air_eval.Attended(str(n), grid) for n, grid in enumerate(grids)))
        jobs |= {f"{side}×{side}": [path], f"{side}×{side}, with grounding": [path, "--metric=grounding"]}
    boxes = np.sort(rng.random((count, 36, 2, 2)), axis=2).reshape(count, 36, 4)
    weights = (air_eval.Attended(str(n), rng.random(36), boxes=own) for n, own in enumerate(boxes))
    air_eval.write_bundle(path := folder / "weights.npz", weights)
    return jobs | {"36 boxes": [path]}


def main(instances: Path, grids: int = 100_000, side: list[int] = [7, 24], keep: Path | None = None) -> None:  # noqa: B006
    content, costs = json.loads(instances.read_bytes()), defaultdict(dict)
    with TemporaryDirectory() as temporary:
        folder = keep or Path(temporary)
        jobs = write_maps(folder, grids, side)
        for kind in ("boxes", "repeated", "distinct"):
            with (steps := folder / f"{kind}.jsonl").open("w") as file:
                file.writelines(json.dumps(record) + "\n" for record in records(content, grids, kind))
            costs["decompose"][kind] = measure(air("decompose", folder / kind, "--steps", steps))
            for job, arguments in jobs.items():
                costs[job][kind] = measure(air("score", folder / kind, *arguments, "--replace"), repeats=4)
    rows = [
        {"job": job}
        | {
            kind: f"{seconds:.2f} s ({seconds / own['boxes'].seconds:.1f}×), {megabytes:,.0f} MB"
            for kind, (seconds, megabytes) in own.items()
        }
        for job, own in costs.items()
    ]
    print_table(rows, f"{grids:,} maps")


if __name__ == "__main__":
    typer.run(main)
