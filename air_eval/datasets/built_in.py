"""The data sets that come with air-eval. Each one's module is imported when it is asked for."""

from air_eval.datasets.registry import DATASETS, Benchmark
from air_eval.steps.question import Conventions

DATASETS.add_built_in("gqa", Benchmark("air_eval.datasets.gqa.steps:Gqa", Conventions()))
# Each was annotated, and is read by its authors' code, on the pixels as stored.
for name, reader, grading in (
    ("clevr", "clevr.steps", "exact"),
    ("shapes", "shapes.steps", "exact"),
    ("coco", "coco", "vqa"),
    ("visual-cot", "visual_cot", "vqa"),
    ("mm-gcot", "mm_gcot", "mm-gcot"),
):
    conventions = Conventions(grading, turn_photos=False)
    DATASETS.add_built_in(name, Benchmark(f"air_eval.datasets.{reader}:read", conventions))
