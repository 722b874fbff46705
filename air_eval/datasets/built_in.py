"""The data sets that come with air-eval. Each one's module is imported when it is asked for."""

from air_eval.datasets.registry import DATASETS, Benchmark
from air_eval.steps.question import Conventions

for name, reader, conventions in (("gqa", "gqa.steps", Conventions("exact", turn_photos=False)),):
    DATASETS.add_built_in(name, Benchmark(f"air_eval.datasets.{reader}:read", conventions))
