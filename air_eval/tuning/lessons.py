"""A study's questions as a training step needs them: by id, in any order."""

from collections.abc import Iterable

from air_eval.errors import AirError
from air_eval.study.step_names import step_names
from air_eval.study.study import Study
from air_eval.vlm.mapping import step_parts
from air_eval.vlm.photos import Photo, gather_photos
from air_eval.vlm.recorder import Parts


class Lessons:
    def __init__(self, study: Study, limit: int | None = None) -> None:
        self.study = study
        self.photos, self.left_out = gather_photos(study, limit)
        self._places = {
            one: (photo, row) for photo in self.photos for row, one in enumerate(photo.question_ids)
        }
        self.question_ids = list(self._places)
        self._steps = dict(zip(self.question_ids, step_names(study, self.question_ids)))

    def parts(self, question_id: str) -> Parts:
        photo, row = self._places[question_id]
        return step_parts(photo.questions[row], self._steps[question_id])

    def by_photo(self, question_ids: Iterable[str]) -> list[Photo]:
        """Each photo that these questions are about, with only them."""
        photos: dict[str, Photo] = {}
        for one in dict.fromkeys(question_ids):
            if one not in self._places:
                raise AirError(
                    f"The question {one!r} has no text or no readable photo. Take ids from `question_ids`."
                )
            whole, row = self._places[one]
            photo = photos.setdefault(whole.image_id, Photo(self.study, whole.image_id, whole.path))
            photo.question_ids.append(one)
            photo.questions.append(whole.questions[row])
            photo.answers.append(whole.answers[row])
        return list(photos.values())
