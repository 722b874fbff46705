"""AiR-E the slow and plain way, with image-sized arrays and loops. It shares no code with the product."""

import re
from collections import Counter, defaultdict

import numpy as np


def stretch(grid, width, height):
    def along(values, pixels):
        cells = len(values)
        centres = (np.arange(pixels) + 0.5) * cells / pixels - 0.5
        return np.stack([np.interp(centres, np.arange(cells), column) for column in values.T], axis=1)

    return along(along(np.asarray(grid, np.float64), height).T, width).T


def paint(weights, boxes, width, height):
    picture = np.zeros((height, width))
    for weight, box in zip(weights, boxes):
        x0, y0, x1, y1 = (max(int(value), 0) for value in box)
        picture[y0:y1, x0:x1] += weight
    return picture


def standardise(picture):
    flat = picture.std() <= 1e-14 * np.abs(picture).max()
    return np.zeros_like(picture) if flat else (picture - picture.mean()) / picture.std()


def window(thing):
    x, y = thing["x"], thing["y"]
    return np.s_[max(y, 0) : max(y + thing["h"], 0), max(x, 0) : max(x + thing["w"], 0)]


def partners(graphs):
    counts = defaultdict(Counter)
    for graph in graphs.values():
        names = [thing["name"] for thing in graph["objects"].values()]
        for a in names:
            counts[a].update(set(names) - {a})
    return {a: sorted(seen, key=lambda b: (-seen[b], b))[:20] for a, seen in counts.items()}


def has(thing, attribute, scene):
    if negated := re.fullmatch(r"not\((.*)\)", attribute):
        return not has(thing, negated[1], scene)
    dx = thing["x"] + thing["w"] / 2 - scene["width"] / 2
    dy = thing["y"] + thing["h"] / 2 - scene["height"] / 2
    middle = abs(dx) <= scene["width"] / 4 and abs(dy) <= scene["height"] / 4
    places = {"left": dx <= 0, "right": dx > 0, "top": dy <= 0, "bottom": dy > 0, "middle": middle}
    return places.get(attribute, attribute in thing["attributes"])


def combine(function, parts):
    parts = [part for part in parts if not np.isnan(part)]
    return function(parts) if parts else np.nan


def step_scores(question, scene, picture, top):
    """(operation, depth, score) for each step, under the corrected protocol."""
    z = standardise(picture)
    things = {i: thing for i, thing in scene["objects"].items() if z[window(thing)].size}
    score = {i: z[window(thing)].mean() for i, thing in things.items()}

    def named(names, among=things):
        return {i for i in among if things[i]["name"] in names}

    def best(regions, otherwise=np.nan):
        return max((score[i] for i in regions), default=otherwise)

    def stand_ins(names):
        return combine(np.mean, [score[i] for i in named(top.get(names[0], ()))])

    states, result = [], []
    for line in question["semantic"]:
        verb, argument = line["operation"].split()[0], line["argument"].strip()
        above = [states[number] for number in line["dependencies"]]
        if verb == "exist":
            states.append(above[0])
            continue
        regions = set().union(*(state["regions"] for state in above))
        names = above[0]["names"] if above else None
        scored = [state for state in above if not np.isnan(state["score"])]
        if verb in ("select", "relate") or line["operation"].endswith(" rel"):
            operation = "select" if verb == "select" else "relate"
            ids = re.findall(r"\d+", argument.partition("(")[2])
            names = [things[i]["name"] for i in ids if i in things] or [
                re.split(r",|\(", argument)[0].strip()
            ]
            parts = [best(state["regions"], state["score"]) for state in scored]
            value = combine(np.mean, [*parts, best(named(names), stand_ins(names))])
            regions |= named(names)
        elif verb in ("and", "or"):
            operation = verb
            value = combine(np.mean if verb == "and" else max, [state["score"] for state in above])
        elif verb in ("same", "different", "common") or len(above) == 2:
            operation = "compare"
            parts = [best(state["regions"], state["score"]) for state in scored]
            if len(above) == 1 and named(names):
                parts = [best(named([name], regions)) for name in set(names)]
            value = combine(np.mean, parts)
        else:
            operation = "verify" if verb == "choose" else verb
            if verb == "filter" and named(names):
                pool = named(names, regions)
                regions = {i for i in pool if has(things[i], argument, scene)} or pool
            value = best(named(names, regions), stand_ins(names))
        depth = 1 + max((state["depth"] for state in above), default=0)
        states.append({"regions": regions, "names": names, "score": value, "depth": depth})
        result.append((operation, depth, value))
    return result
