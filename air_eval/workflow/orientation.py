"""Whether a store's features and boxes lie on the photos as a study's regions do."""

from collections.abc import Iterable

from air_eval.errors import AirError, doubt
from air_eval.formats.features.store import TURNED, FeatureStore
from air_eval.formats.photos import has_turn
from air_eval.study.study import Study


def check_orientation(study: Study, store: FeatureStore, image_ids: Iterable[str]) -> None:
    """A grid or a box of a photo on its side would be scored against regions of the upright one."""
    turns = study.manifest.conventions.turn_photos
    if turns == (store.settings.get(TURNED) == "yes"):
        return
    paths = [study.photo(image_id) for image_id in image_ids]
    tagged = next((path for path in paths if path and has_turn(path)), None)
    shown, stored = "as their EXIF tags turn them", "as stored"
    theirs, ours = (stored, shown) if turns else (shown, stored)
    is_known = TURNED in store.settings or "resnet" in store.settings
    if tagged and is_known:
        raise AirError(
            f"{store.path}: was made from the photos {theirs}, and the study's regions lie on them {ours},"
            f" which differs for {tagged.name}.\nGive the study itself to `air_eval.make_features()`."
        )
    if tagged:
        doubt(store.path, f"The features must be of the photos {ours}, which matters for {tagged.name}.")
    elif None in paths:
        doubt(store.path, f"The features must be of the photos {ours}. Without them, that was not checked.")
