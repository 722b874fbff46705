"""Does a vision-language model, or a person, look where the reasoning needs it to?

Quick start
-----------
A study holds questions, and the regions that each of their steps needs. A source is one named attention.

>>> import numpy as np
>>> import air_eval
>>> question = {"question_id": "q1", "image": "kitchen.jpg", "width": 100, "height": 100,
...             "steps": [{"operation": "find", "regions": [{"box": [60, 10, 90, 40]}]}]}
>>> study = air_eval.decompose(None, steps=[question])  # A folder in place of None keeps it.
>>> top_right = np.array([[0.1, 0.7], [0.1, 0.1]])
>>> scored = air_eval.score(study, {"q1": top_right}, name="mine")
>>> scored.scores[["question_id", "operation", "air_e"]].round(2)
  question_id operation  air_e
0          q1      find   1.82
>>> study.map("mine", "q1").shape
(2, 2)
>>> comparison = air_eval.compare(study, "mine", "center")

AiR-E is the mean of the z-scored map within a step's region. In a notebook, studies, scores, maps,
comparisons, correlations and reports show themselves, and each has `.plot()`.

Where to go on
--------------
One photo and a model       look
A study                     decompose, open_study, Study
Models, from start to end   evaluate
Attention                   attend, score, score_baseline, score_gaze, score_maps
Results                     compare, correlate, power, report, show, export
Training                    air_e, AirLoss, tune, train
A worked example            run_demo

`help(air_eval.score)` gives a function's arguments, and `dir(air_eval)` every name.
"""

import sys

import lazy_loader

__version__ = "0.2.0"
# Each name of `__init__.pyi` is imported when it is first used, so that scoring never waits for torch.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    """`help` is told of no names, as it would import and print them all. It asks through `inspect`."""
    frame = sys._getframe().f_back
    while frame and frame.f_globals.get("__name__") == "inspect":
        frame = frame.f_back
    is_help = frame is not None and getattr(frame.f_globals.get("__spec__"), "name", "") == "pydoc"
    return [] if is_help else list(__all__)
