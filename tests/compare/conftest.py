import numpy as np
import pytest

import air_eval
from air_eval import Question, Region, Step


@pytest.fixture
def new_study(tmp_path):
    """Make a study of questions `0`, `1`, …, two to an image, with two steps on boxes and one on a mask."""

    def make(count=24, tags=lambda number: {}):
        rng, questions = np.random.default_rng(0), []
        sizes = rng.integers(20, 50, (count, 2)).tolist()
        for number in range(count):
            width, height = sizes[number // 2]

            def box(width=width, height=height):
                x, y = int(rng.integers(width - 2)), int(rng.integers(height - 2))
                return Region(box=(x, y, x + int(rng.integers(2, 20)), y + int(rng.integers(2, 20))))

            steps = [
                Step("find", regions=[box()]),
                Step("relate", regions=[box(), box()], after=[0]),
                Step("check", regions=[Region(mask=rng.random((height, width)) < 0.2)], after=[1]),
            ]
            size = {"width": width, "height": height}
            questions.append(Question(str(number), f"i{number // 2}", steps, tags=tags(number), **size))
        return air_eval.decompose(tmp_path / "study", steps=questions)

    return make


@pytest.fixture
def add_grids():
    """Score seeded random maps of one shape, or of a shape for each question's number, and return them."""

    def add(study, name, shape, numbers=None, **options):
        rng, shape_of = (
            np.random.default_rng(list(name.encode())),
            shape if callable(shape) else lambda _: shape,
        )
        maps = {str(n): rng.random(shape_of(n)) ** 4 for n in numbers or range(len(study.catalog.ids))}
        air_eval.score(study, maps, name=name, **{"grid": "stored", "fit": "stretch"} | options)
        return maps

    return add
