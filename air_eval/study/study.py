"""A study: one decomposition, the sources scored on it, and what is made of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from air_eval import __version__
from air_eval.attention.maps import WHOLE, Maps
from air_eval.attention.shapes import Shapes
from air_eval.columns import to_arrow, to_numpy
from air_eval.errors import AirError, log
from air_eval.formats import files
from air_eval.formats.files import PathLike
from air_eval.ragged import offsets_of
from air_eval.steps.ids import UNKNOWN, Catalog, few
from air_eval.steps.plan import Plan
from air_eval.study import migration, reply_files, revisions, source_files
from air_eval.study.decomposition_files import IMAGES, PLAN, QUESTIONS, STEPS, read_plan
from air_eval.study.kept_maps import read_blocks
from air_eval.study.manifest import Manifest, SourceRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame
    from PIL.Image import Image

    from air_eval.formats.photos import Photos
    from air_eval.workflow.one_map import QuestionMap

_OF_A_STEP = [
    *("question_id", "image_id", "step", "depth", "attribute", "category", "region_area", "stand_in"),
    *("no_region", "words", "after"),
]


class Study:
    """Reads its files when they are first needed, and keeps the decomposition in memory from then on.

    In its tables `question` is a row of `questions` and `row` is a row of `steps`, for quick joins.
    """

    def __init__(self, folder: PathLike, temporary: object = None, *, images: PathLike | None = None) -> None:
        """`folder` holds the study, and lasts only as long as the object `temporary`, if that is given.

        `images` is the folder of photos, where that is not the one that the study recorded.
        """
        if images is not None and not Path(images).is_dir():
            raise AirError(f"{images}: no such folder of photos. Check `images=`.")
        self._images = None if images is None else Path(images).absolute()
        self.folder = Path(folder).absolute()
        self.path = None if temporary else self.folder
        self._temporary = temporary
        self.manifest = self._stored_manifest()

    def refresh(self) -> None:
        """Catch up with what other commands have done to the folder. Every verb begins with this."""
        before, self.manifest = self.manifest, self._stored_manifest()
        now = self.manifest
        if (before.digest, before.stamp, before.images) != (now.digest, now.stamp, now.images):
            for name, member in vars(Study).items():
                if isinstance(member, cached_property):
                    vars(self).pop(name, None)

    def _stored_manifest(self) -> Manifest:
        if (manifest := revisions.read_manifest(self.folder)) is None:
            raise AirError(f"{self.folder}: is not a study. Make one with `air_eval.decompose()`.")
        return manifest

    def __repr__(self) -> str:
        questions = self.manifest.summary.questions
        return f"<Study {self.path or 'in memory'}: {questions:,} questions, {list(self.sources)}>"

    def _repr_html_(self) -> str:
        from air_eval.workflow.display import study_html

        return study_html(self)

    def plot(
        self, ax: "Axes | None" = None, *, sources: Sequence[str] | None = None, metric: str = "air_e"
    ) -> "Axes":
        """Draw the mean `metric` of each operation with its 95% interval, on `ax` or a new figure.

        `sources` are all by default. Unless one of them is a baseline, `center` stands beside them.
        """
        from air_eval.workflow.display import plot_scores

        return plot_scores(self, ax, sources, metric)

    def map(
        self, source: str, question_id: str, *, frame: int | str | None = None, step: int | None = None
    ) -> "QuestionMap":
        """The map of a `source` for `question_id`: an array, which `.plot()` draws over its photo.

        It is the grid, padding included, or the weights on `.boxes`. `.pixels()` lays it over the scene, as
        it is scored; `center` and `oracle` have only that form. `frame` picks a time bin, glimpse or layer,
        by its label or counted from 0. `step` picks a step's own map.
        """
        from air_eval.workflow.one_map import one_map

        return one_map(self, source, question_id, frame, step)

    @property
    def sources(self) -> dict[str, SourceRecord]:
        """Each source's settings, accuracy and warnings, and what was left out of it."""
        return self.manifest.sources

    @property
    def signature(self) -> str:
        """What two studies must share for their numbers to be comparable."""
        parts = {"air-eval": __version__} | self.manifest.settings
        return "|".join(f"{name}:{value}" for name, value in parts.items())

    @property
    def operations(self) -> tuple[str, ...]:
        """The names of the operations, in the order of the tables' columns."""
        return tuple(self.manifest.summary.operations)

    @cached_property
    def plan(self) -> Plan:
        with files.reading(self.folder / PLAN, "a study's plan"):
            plan = read_plan(self.folder, self.operations)
        self.require_unchanged(self.manifest, ())
        return plan

    @cached_property
    def id_column(self) -> pa.Array:
        return self.table(QUESTIONS, ["question_id"]).column(0).combine_chunks()

    @cached_property
    def catalog(self) -> Catalog:
        """The questions' `ids`, with their images, sizes and right answers."""
        questions, images = (
            self.table(QUESTIONS, ["image", "answer", "accepted"]),
            self.table(IMAGES, ["image_id", "width", "height"]),
        )
        sizes = np.column_stack([to_numpy(images["width"]), to_numpy(images["height"])]).astype(np.int64)
        image_names = images["image_id"].to_pylist()
        answers = questions["answer"], questions["accepted"], self.manifest.conventions.grading
        return Catalog(self.id_column.to_pylist(), to_numpy(questions["image"]), image_names, sizes, *answers)

    @cached_property
    def questions(self) -> "DataFrame":
        """question_id, image_id, image, question, answer, type, width, height."""
        width, height = self.catalog.sizes.T
        columns = ["question_id", "image_id", "image", "question", "answer", "type"]
        return self.table(QUESTIONS, columns).to_pandas().assign(width=width, height=height)

    @cached_property
    def tags(self) -> "DataFrame":
        """A row a question and a categorical column a tag, of which `type` is always one."""
        import pandas as pd
        import pyarrow.compute as pc

        table = self.table(QUESTIONS, ["type", "tags"])
        tags = table["tags"].combine_chunks()
        pairs = pa.Table.from_struct_array(tags.flatten()).to_pandas()
        pairs.index = pc.list_parent_indices(tags).to_numpy()
        columns = {name: own["value"] for name, own in pairs.groupby("name", sort=False)}
        frame = pd.DataFrame({"type": table["type"].to_pandas()} | columns, index=range(len(table)))
        return frame.astype("string").replace("", None).astype("category")

    @cached_property
    def steps(self) -> "DataFrame":
        """The columns of `steps.parquet` with `n_regions` in place of the regions, and `question`."""
        return self._steps(self.table(STEPS, _OF_A_STEP), np.arange(len(self.plan.step_counts)))

    def steps_of(self, codes: np.ndarray) -> "DataFrame":
        """The `steps` of the questions in the rows `codes`, without reading those of all the others."""
        return self._steps(self.table(STEPS, _OF_A_STEP, self.plan.step_rows(codes)), codes)

    def _steps(self, table: pa.Table, codes: np.ndarray) -> "DataFrame":
        steps, plan, rows = table.to_pandas(), self.plan, self.plan.step_rows(codes)
        steps.insert(0, "question", np.repeat(codes, plan.step_counts[codes]))
        steps.insert(5, "operation", self.operation_column(plan.operations[rows]))
        return steps.assign(n_regions=plan.regions_per_step[rows])

    def codes(self, question_ids: Iterable[object]) -> np.ndarray:
        """The rows of `questions` for some `question_ids`, all of which must be in the study."""
        given = question_ids.tolist() if hasattr(question_ids, "tolist") else list(question_ids)
        ids = self.catalog.as_text(given, "the ids given")
        codes = self.catalog.lookup(ids)
        if (codes == UNKNOWN).any():
            unknown = [ids[position] for position in np.flatnonzero(codes == UNKNOWN)]
            raise AirError(
                f"The study has no question {few(unknown)}. Its ids are like {few(self.catalog.ids)}."
            )
        return codes

    def regions(self, question_id: str) -> list[np.ndarray]:
        """For each step of `question_id`, its (k, 4) regions as x0, y0, x1, y1 in pixels; of a mask, its
        bounds.
        """
        return [shapes.bounds for shapes in self.shapes(question_id)]

    def shapes(self, question_id: str) -> list[Shapes]:
        """For each step of `question_id`, its regions with their masks.

        A step's `paint((width, height))` gives the union of its regions as an array.
        """
        plan = self.plan.take(self.codes([question_id]))
        shapes = plan.step_shapes()
        return list(map(shapes.take, np.split(np.arange(len(shapes)), plan.regions_per_step.cumsum()[:-1])))

    def operation_column(self, codes: np.ndarray) -> object:
        """The names of the operations whose positions are `codes`, as a categorical column."""
        import pandas as pd

        return pd.Categorical.from_codes(codes, dtype=self._operation_type)

    @cached_property
    def _operation_type(self) -> object:
        import pandas as pd

        return pd.CategoricalDtype(self.operations)

    def source(self, name: str) -> SourceRecord:
        """The settings, counts and warnings of the source `name`."""
        if name not in self.sources:
            self.refresh()
        if name not in self.sources:
            known = (
                f"It has {', '.join(self.sources)}." if self.sources else "Add one with `air_eval.score()`."
            )
            raise AirError(f"The study has no source {name!r}. {known}")
        return self.sources[name]

    def scores(self, name: str) -> "DataFrame":
        """The source `name`: row, question, question_id, step, operation, air_e and any other metrics.

        NaN is no score.
        """
        scores = self.score_columns(name, ["question_id", "step", "air_e", *self.source(name).metrics])
        scores.insert(4, "operation", self.operation_column(self.plan.operations[scores["row"]]))
        return scores

    def score_columns(self, name: str, columns: Iterable[str]) -> "DataFrame":
        """Only `row`, `question`, `step` and some stored `columns` of the `scores` of the source `name`."""
        self.source(name)
        file = source_files.scores_file(name)
        return self._with_rows(self._own_table(file, list(dict.fromkeys(["question", *columns, "step"]))))

    def frame_scores(self, name: str) -> "DataFrame":
        """The source `name`: row, question, step, frame (from 0), air_e and any other metrics."""
        return self._by_frame(self.extra(name, source_files.FRAMES))

    def step_map_scores(self, name: str) -> "DataFrame":
        """Each step map of the source `name` on every step of its question.

        As `frame_scores`, where `frame` is the map's step.
        """
        return self._by_frame(self.extra(name, source_files.STEP_MAPS))

    def _by_frame(self, table: pa.Table | None) -> "DataFrame":
        return self._with_rows(source_files.no_frames() if table is None else table)

    def answers(self, name: str) -> "DataFrame | None":
        """The source `name`: question, question_id, performance, prediction, and `correct`.

        The last is 1, 0, a share or NaN.
        """
        if (table := self.extra(name, source_files.ANSWERS)) is None:
            return None
        answers = table.to_pandas()
        if "correct" in answers:
            return answers
        from air_eval.study.unstamped import regraded

        right = [self.catalog.answers[code] for code in answers["question"].tolist()]
        answers, warnings = regraded(answers, right, self.source(name).performance)
        answers.attrs["warnings"] = warnings
        return answers

    def replies(self, name: str) -> "DataFrame | None":
        """What the source `name` wrote, if anything: question, question_id, text, words, is_cut_off."""
        return self._extra_frame(name, reply_files.REPLIES)

    def words(self, name: str, question_ids: Iterable[str] | None = None) -> "DataFrame | None":
        """A row a word of the replies of the source `name` to some `question_ids`, by default to all.

        question, word, start, end, word_text, steps, evidence, shuffled, on_image, concentration, strength.
        """
        parts = self.extra_parts(name, reply_files.WORDS)
        if question_ids is not None:
            wanted = self.codes(question_ids)
            parts = (part.filter(np.isin(to_numpy(part["question"]), wanted)) for part in parts)
        return pa.concat_tables(tables).to_pandas() if (tables := list(parts)) else None

    def mentions(self, name: str) -> "DataFrame | None":
        """row, question, step, has_name, and how many `words` of the source `name` mention the step."""
        table = self.extra(name, reply_files.MENTIONS)
        return None if table is None else self._with_rows(table)

    def objects(self, name: str) -> "DataFrame | None":
        """The objects that the source `name` mentions: question, object, is_present, mentions.

        word, on_image, concentration and strength are of the first mention.
        """
        return self._extra_frame(name, reply_files.OBJECTS)

    def _extra_frame(self, name: str, key: str) -> "DataFrame | None":
        return None if (table := self.extra(name, key)) is None else table.to_pandas()

    def extra(self, name: str, key: str) -> pa.Table | None:
        """The table `key` that is kept with the source `name`, such as `fixations`."""
        file = source_files.table_file(name, key)
        return self._own_table(file) if file in self.source(name).files else None

    def extra_parts(self, name: str, key: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """As `extra` with `name` and `key`, but in parts, and only some `columns` if they are given."""
        if (file := source_files.table_file(name, key)) not in self.source(name).files:
            return
        with (
            files.reading(self.folder / file, "a table of a study"),
            pq.ParquetFile(self.folder / file) as own,
        ):
            self._require_own(file, own.schema_arrow)
            for group in range(own.num_row_groups):
                yield own.read_row_group(group, columns, use_threads=False)

    def maps(
        self, name: str, question_ids: Iterable[str] | None = None, frames: bool = False
    ) -> Iterator[Maps]:
        """The kept whole maps of the source `name` and, with `frames`, its frames, a block at a time.

        `question_ids` are all by default.
        """
        return self._kept(name, source_files.maps_file(name), question_ids, frames)

    def step_maps(self, name: str, question_ids: Iterable[str] | None = None) -> Iterator[Maps]:
        """The kept step maps of the source `name`, for all or some `question_ids`.

        Each block's `step` says which step its maps belong to.
        """
        return self._kept(name, source_files.step_maps_file(name), question_ids, frames=False)

    def proposals(self, name: str, question_ids: Iterable[str] | None = None) -> Iterator[Maps]:
        """The boxes of the source `name` with equal weights, for all or some `question_ids`.

        They are kept even where its own weights are not.
        """
        ids = None if question_ids is None else list(question_ids)
        for file in (source_files.maps_file(name), source_files.proposals_file(name)):
            for maps in self._kept(name, file, ids, frames=False):
                if maps.boxes is not None:
                    yield replace(maps, values=np.ones(maps.values.shape, np.uint8))

    def _kept(self, name: str, file: str, question_ids: Iterable[str] | None, frames: bool) -> Iterator[Maps]:
        if file not in self.source(name).files:
            return
        wanted = None if question_ids is None else self.catalog.lookup(list(question_ids))
        with files.reading(self.folder / file, "a study's maps"):
            for block in read_blocks(self.folder / file):
                if block.frame != WHOLE and not frames:
                    continue
                if wanted is None:
                    yield block.unpack(self.catalog.ids)
                elif len(rows := np.flatnonzero(np.isin(block.questions.unpack(), wanted))):
                    yield block.unpack(self.catalog.ids, rows)

    def photo(self, image_id: str) -> Path | None:
        """The file of the photo `image_id`, if there is one. Read it with `picture`."""
        if self.photos is None:
            return None
        file, size = self._photo_names.get(image_id, (None, None))
        if (path := self.photos.find(file or image_id)) is None:
            self.photos.require_some()
            return None
        # A user's own photos may have been named only after the sizes were checked.
        if size and self.photos.turn:
            with files.naming(f"image {image_id!r}"):
                self.photos.require_upright(path, size)
        return path

    def picture(self, image_id: str) -> "Image | None":
        """The photo `image_id` in RGB, turned as its regions are. Its size may differ from its scene's."""
        from air_eval.formats.photos import read_photo

        if not (self.photos and (path := self.photo(image_id))):
            return None
        return read_photo(path, turn=self.photos.turns(path, self._scene_size(image_id)))

    def picture_size(self, image_id: str) -> tuple[int, int] | None:
        """The width and height of the picture of `image_id`, without decoding it."""
        if not (self.photos and (path := self.photo(image_id))):
            return None
        return self.photos.size(path, self._scene_size(image_id))

    def _scene_size(self, image_id: str) -> tuple[int, int] | None:
        return self._photo_names.get(image_id, (None, None))[1]

    @cached_property
    def _photo_names(self) -> dict[str, tuple[str | None, tuple[int, int]]]:
        columns = self.table(IMAGES, ["image_id", "file", "width", "height"]).to_pydict().values()
        return {image_id: (file, (width, height)) for image_id, file, width, height in zip(*columns)}

    @cached_property
    def photos(self) -> "Photos | None":
        """The folder of photos, if the study has one."""
        from air_eval.formats.photos import Photos

        if (images := self._images or self.manifest.images) is None:
            return None
        if not (folder := self.folder / images).is_dir():
            log.warning(f"{folder}: the study's photos are gone. Say where they are with `images=`.")
            return None
        return Photos(folder, turn=self.manifest.conventions.turn_photos)

    def require_unchanged(self, seen: Manifest, sources: Iterable[str] | None = None) -> None:
        """Call this after reading. It stops if the `sources`, by default all, are no longer as `seen`."""
        revisions.require_unchanged(self.folder, seen, revisions.read_manifest(self.folder), sources)

    def table(self, name: str, columns: list[str] | None = None, rows: np.ndarray | None = None) -> pa.Table:
        """The decomposition's Parquet file `name`, or some of its `columns` and `rows`."""
        table = self._read(name, columns, rows)
        self.require_unchanged(self.manifest, ())
        return table

    def _read(self, name: str, columns: list[str] | None, rows: np.ndarray | None = None) -> pa.Table:
        with (
            files.reading(self.folder / name, "a table of a study"),
            pq.ParquetFile(self.folder / name) as file,
        ):
            stored = columns and [own for own in columns if own in file.schema_arrow.names]
            table = file.read(stored, use_threads=False) if rows is None else _read_rows(file, stored, rows)
            count = file.metadata.num_rows if rows is None else len(rows)
            return table if columns is None else migration.with_columns(table, columns, count)

    def _own_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """A source's table, which must have been scored on this decomposition."""
        table = self._read(name, columns)
        self._require_own(name, table.schema)
        return table

    def _require_own(self, name: str, schema: pa.Schema) -> None:
        if (schema.metadata or {}).get(source_files.DIGEST_KEY) != self.manifest.digest.encode():
            raise AirError(
                f"{self.folder / name}: belongs to another decomposition. Score that source again."
            )

    def _with_rows(self, table: pa.Table) -> "DataFrame":
        frame = table.to_pandas()
        frame.insert(0, "row", self.plan.offsets["step_counts"][frame["question"]] + frame["step"])
        return frame


def _read_rows(file: pq.ParquetFile, columns: list[str] | None, rows: np.ndarray) -> pa.Table:
    """From only the row groups that hold them."""
    sizes = np.array([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])
    starts = offsets_of(sizes)
    group_of = starts.searchsorted(rows, "right") - 1
    groups, places = np.unique(group_of, return_inverse=True)
    # pyarrow 18 cannot read no groups.
    table = file.read_row_groups(groups.tolist() or [0], columns, use_threads=False)
    return table.take(to_arrow(offsets_of(sizes[groups])[places] + rows - starts[group_of]))


StudyLike = Study | PathLike


def open_study(study: StudyLike, *, images: PathLike | None = None) -> Study:
    """Open the folder `study`, or bring an open study up to date.

    `images` is the folder of photos, if they have moved. The study on disk is not changed.
    """
    if not isinstance(study, Study):
        return Study(study, images=images)
    if images is not None:
        return Study(study.folder, study._temporary, images=images)
    study.refresh()
    return study
