"""How many of the scene graphs' objects do a store's proposals find?

python benchmarks/proposals.py SCENE_GRAPHS STORE [STORE ...]

All stores are measured on the images that they and the scene graphs share.
"""

import argparse
from pathlib import Path

import torch

from air_cli.output import print_table
from air_eval.datasets.gqa.files import SceneGraph, read_scene_graphs
from air_eval.formats.features.store import FeatureStore, open_features
from air_eval.models.layers.counter import overlap


def best_overlaps(store: FeatureStore, image_id: str, graph: SceneGraph) -> torch.Tensor:
    boxes = torch.tensor([(o.x, o.y, o.x + o.w, o.y + o.h) for o in graph.objects.values()])
    fractions = boxes / torch.tensor([graph.width, graph.height] * 2)
    return overlap(fractions, torch.from_numpy(store.boxes(image_id))).amax(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene_graphs", type=Path)
    parser.add_argument("stores", type=open_features, nargs="+")
    args = parser.parse_args()
    graphs = {
        image_id: graph
        for chunk in read_scene_graphs(args.scene_graphs)
        for image_id, graph in chunk.items()
        if graph.objects and all(image_id in store for store in args.stores)
    }
    if not graphs:
        parser.error("the stores and the scene graphs share no image")
    rows = []
    for store in args.stores:
        best = torch.cat([best_overlaps(store, image_id, graph) for image_id, graph in graphs.items()])
        recall = (best >= 0.5).float().mean().item()
        rows.append({"store": store.path.name, "images": len(graphs), "objects": len(best), "recall": recall})
    print_table(rows, caption="An object is found when a box has an IoU of at least 0.5 with it.")


if __name__ == "__main__":
    main()
