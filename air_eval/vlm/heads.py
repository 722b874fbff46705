"""The supervised method: the heads that score best on the other photos."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from air_eval.errors import AirError
from air_eval.study.study import Study
from air_eval.vlm.methods import Method
from air_eval.vlm.photos import Photo, step_scores
from air_eval.vlm.reading import Looks, Reading

TOP_HEADS = 1


def require_heads(count: int, available: int) -> None:
    if not 1 <= count <= available:
        raise AirError(f"The model has {available} heads, so `heads=` cannot be {count}.")


class HeadRanking:
    """Each head's summed score over questions, kept by photo so that a photo's own share can be left out."""

    def __init__(self, study: Study, read: Iterable[tuple[Photo, list[Reading]]], count: int) -> None:
        self.count = count
        self._by_photo: dict[str, np.ndarray] = {}
        for photo, readings in read:
            for question_id, reading in zip(photo.question_ids, readings):
                scores = step_scores(study, question_id, reading.layout.to_photo(reading.heads))
                if counts := np.isfinite(scores).sum(axis=-1).max():
                    so_far = self._by_photo.get(photo.image_id, 0)
                    self._by_photo[photo.image_id] = so_far + np.nansum(scores, axis=-1) / counts
        if len(self._by_photo) < 2:
            raise AirError(
                "Heads are chosen on other photos than they are scored on, which takes two photos with "
                f"regions; there is {len(self._by_photo) or 'none'}. Use more questions or another `method=`."
            )
        self._total = np.sum(list(self._by_photo.values()), axis=0)

    def best(self, without: str | None = None) -> list[tuple[int, int]]:
        """The (layer, head) of the best heads, judged on all photos but `without`."""
        order = np.argsort(-self._scores(without), axis=None, kind="stable")[: self.count]
        return [divmod(int(index), self._total.shape[1]) for index in order]

    def best_of_each_layer(self, without: str | None = None) -> list[tuple[int, int]]:
        return list(enumerate(self._scores(without).argmax(axis=1).tolist()))

    def method(self, image_id: str) -> Method:
        """The mean of the best heads, each with the same weight; and each layer's best head."""
        best, by_layer = (
            np.transpose(heads).tolist() for heads in (self.best(image_id), self.best_of_each_layer(image_id))
        )

        def combine(looks: Looks) -> tuple[Tensor, Tensor]:
            chosen = looks.heads[..., *best, :]
            mass = chosen @ chosen.new_tensor(looks.layout.on_photo[:, None])
            return (chosen / mass.where(mass > 0, 1)).mean(dim=-2), looks.heads[..., *by_layer, :]

        return Method((), combine)

    def _scores(self, without: str | None) -> np.ndarray:
        return self._total - self._by_photo[without] if without in self._by_photo else self._total
