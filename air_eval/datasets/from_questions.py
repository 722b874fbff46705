"""The producer behind the steps file and most data sets: it checks records, and finds their pixels."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from air_eval.datasets import step_rules
from air_eval.datasets.producer import Producer, R, require_few_faults
from air_eval.datasets.question_fields import as_question, plain, question_id_of
from air_eval.datasets.region_list import CUT, RegionList, Size
from air_eval.datasets.registry import LeftOut
from air_eval.datasets.subsets import Subset
from air_eval.errors import AirError, log
from air_eval.formats import files
from air_eval.formats.photos import Photos, have_one_shape, without_ending
from air_eval.grading.rules import GRADINGS
from air_eval.limits import MAX_IMAGE_SIDE
from air_eval.parallel import in_parallel
from air_eval.steps.decomposed import Decomposed
from air_eval.steps.plan import GroundedSteps
from air_eval.steps.question import Conventions, Question

_AT_ONCE = 1024
_FIELDS = frozenset(Question.__struct_fields__)


@dataclass
class _Findings:
    regions: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)
    unread: Counter[str] = field(default_factory=Counter)
    conventions: dict[Conventions, str] = field(default_factory=dict)
    """With a question that has them."""
    photos: dict[str, Path | None] = field(default_factory=dict)
    """By image id."""
    stretched: dict[str, str] = field(default_factory=dict)
    """The photos that have another shape than their questions say, in words."""

    def add(self, later: "_Findings") -> None:
        self.regions += later.regions
        self.faults += later.faults
        self.unread += later.unread
        self.first, self.conventions = later.first | self.first, self.conventions | later.conventions
        self.photos |= later.photos
        self.stretched |= later.stretched


@dataclass(kw_only=True)
class FromQuestions(Producer):
    records: Iterable[tuple[str, Any]]
    """Where each record is, and a `Question`, a `LeftOut`, a mapping or a line of JSON."""
    photos: Photos | None = None
    beside: Photos | None = None
    """The folder of a user's own file. Masks lie there, and photos may."""
    is_own: bool = False
    """The user can mend the records, so slips are refused."""
    _found: _Findings = field(default_factory=_Findings)

    def run(self, then: Callable[[Decomposed], R], subset: Subset) -> Iterator[R]:
        def work(records: list[tuple[str, Any]]) -> tuple[R, set[str], _Findings]:
            found, met = _Findings(), set[str]()
            with files.naming(self.origin):
                return then(self._decompose(records, subset, met, found)), met, found

        records = iter(self.records)
        for result, met, found in in_parallel(work, iter(lambda: list(islice(records, _AT_ONCE)), [])):
            subset.met |= met
            self._found.add(found)
            yield result

    def _decompose(
        self, records: list[tuple[str, Any]], subset: Subset, met: set[str], found: _Findings
    ) -> Decomposed:
        left_out: Counter[str] = Counter()
        named: defaultdict[str, list[str]] = defaultdict(list)
        regions = RegionList(self._find_mask, strict=self.is_own)
        questions, sizes, programs = [], [], []
        for where, record in records:
            if isinstance(record, LeftOut):
                left_out[record.reason] += 1
                named[record.reason] += [] if record.question_id is None else [str(record.question_id)]
                continue
            try:
                fields = plain(record)
                question_id = question_id_of(fields)
                where = f"question {question_id!r}" + (f" ({where})" if where else "")
                dropped, listed = subset.sift([question_id], left_out)
                met |= listed
                if dropped:
                    continue
                question = as_question(fields)
                if question.steps == []:
                    left_out["no steps"] += 1
                    named["no steps"].append(question_id)
                    continue
                found.unread.update(fields.keys() - _FIELDS)
                found.conventions.setdefault(question.conventions or self.conventions, question_id)
                sizes.append(self._size(question, found))
                programs.append(step_rules.ground(question, sizes[-1], regions, where))
            except AirError as error:
                raise AirError(f"{where or 'a record'}: {error}") from error
            questions.append(question)
        found.regions, found.faults, found.first = regions.total, regions.faults, regions.first
        shapes, mask_keys = regions.shapes()
        return Decomposed(
            ids=[str(question.question_id) for question in questions],
            image_ids=list(map(_image_id, questions)),
            sizes=np.array(sizes, np.int32).reshape(-1, 2),
            texts=[question.question for question in questions],
            answers=[question.answer for question in questions],
            types=[question.tags.pop("type", None) for question in questions],
            steps=GroundedSteps.of(programs),
            shapes=shapes,
            left_out=left_out,
            left_out_ids=named,
            tags=[question.tags for question in questions],
            image_files=[question.image for question in questions],
            mask_keys=mask_keys,
        )

    def _size(self, question: Question, found: _Findings) -> Size:
        width, height, photos = question.width, question.height, self.photos or self.beside
        if (width is None) != (height is None):
            raise AirError("give both `width` and `height`, or neither.")
        # A folder that the user has not named may be a whole disk, so it is searched only in need.
        path = photos.find(question.image, search=bool(self.photos) or width is None) if photos else None
        found.photos[_image_id(question)] = path
        if photos and path:
            viewer = Photos(photos.folder, turn=(question.conventions or self.conventions).turn_photos)
            if width is None or height is None:
                width, height = viewer.size(path)
            elif not have_one_shape((width, height), own := viewer.size(path)):
                if self.is_own:
                    viewer.require_upright(path, (width, height))
                found.stretched[_image_id(question)] = f"{path} is {own[0]}×{own[1]} and not {width}×{height}"
        if width is None or height is None:
            where = f"in {photos.folder}" if photos else "looked for"
            raise AirError(
                f"the photo {question.image!r} is not {where}, so its size is unknown. Give its folder as "
                "`images=`, or give `width` and `height`."
            )
        if not (0 < width <= MAX_IMAGE_SIDE and 0 < height <= MAX_IMAGE_SIDE):
            raise AirError(f"its image is {width}×{height}; each side must be from 1 to {MAX_IMAGE_SIDE:,}.")
        return width, height

    def _find_mask(self, mask: Any) -> Any:
        if not isinstance(mask, str | os.PathLike):
            return mask
        name = os.fspath(mask).replace("\\", "/")
        folders = [photos.folder for photos in (self.beside, self.photos) if photos] + [Path()] * (
            not self.beside
        )
        return next((folder / name for folder in folders if (folder / name).is_file()), folders[0] / name)

    def conclude(self) -> dict[str, int]:
        found = self._found
        with files.naming(self.origin):
            mend = "Give regions in the pixels of each image's own width and height."
            require_few_faults(found.faults, found.first, found.regions, "regions", mend)
            if found.regions and found.faults.total() - found.faults[CUT] == found.regions:
                raise AirError(f"no region covers a pixel, as in {next(iter(found.first.values()))}.\n{mend}")
            if len(found.conventions) > 1:
                first, second, *_ = found.conventions.values()
                raise AirError(
                    f"questions {first!r} and {second!r} have other `conventions`. Make two studies."
                )
            self._check_photos(found.photos)
            self.conventions = next(iter(found.conventions), self.conventions)
            GRADINGS.find(self.conventions.grading)
        if self.beside and any(found.photos.values()):
            self.photo_folder = self.beside.folder
        for name, count in found.unread.items():
            log.warning(
                f"{self.origin}: `{name}` was not read, in {count:,} records. A breakdown goes in `tags`."
            )
        if found.stretched:
            log.warning(
                f"{self.origin}: {len(found.stretched):,} photos are stretched to the size that their "
                f"regions refer to, as {next(iter(found.stretched.values()))}. Check `width` and `height`."
            )
        if cut := found.faults.pop(CUT, 0):
            log.warning(
                f"{self.origin}: {cut:,} regions reach far beyond their image, as in {found.first[CUT]}."
            )
        return dict(found.faults)

    def _check_photos(self, photos: Mapping[str, Path | None]) -> None:
        named: dict[Path, str] = {}
        for image_id, path in photos.items():
            if path and named.setdefault(path, image_id) != image_id:
                raise AirError(
                    f"the images {named[path]!r} and {image_id!r} are both {path}. Give it one name."
                )
        if (missing := [name for name, path in photos.items() if not path]) and (self.photos or named):
            log.warning(f"{len(missing):,} of {len(photos):,} photos were not found, such as {missing[0]!r}.")


def _image_id(question: Question) -> str:
    return question.image_id or without_ending(question.image)
