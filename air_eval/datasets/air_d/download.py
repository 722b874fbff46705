"""Where AiR-D is published."""

from pathlib import Path

from air_eval.datasets.air_d.answers import FIXATIONS_FOLDER
from air_eval.datasets.air_d.maps import MAPS_FOLDER
from air_eval.datasets.gqa.download import next_commands
from air_eval.downloads.archives import unpack
from air_eval.downloads.fetched import Fetched
from air_eval.downloads.transfer import Refused, download, staging
from air_eval.errors import AirError
from air_eval.formats.files import PathLike

DRIVE = "https://drive.google.com/uc?id="
AIR_D = {
    # Each folder's Drive id, and a folder that it holds.
    MAPS_FOLDER: ("1_yWlv3GXYw0-qBan5pPEmV8vd-Y8Duh5", "aggregated_maps"),
    FIXATIONS_FOLDER: ("1HFlX09kRB2lOa6qYihFjQ0Q8KSvxfPcZ", "fix"),
}


def fetch_air_d(folder: PathLike, *, mirror: str | None = None) -> Fetched:
    """Fetch AiR-D's maps, and its fixations with people's answers, and unpack them in `folder`.

    `mirror` is the address of another server that has the files.
    """
    folder, refusals = Path(folder), []
    with staging(folder, "air-d") as stage:
        for name, (drive_id, marker) in AIR_D.items():
            target, archive = folder / name, folder / f"{name}.zip"
            if (target / marker).is_dir():
                continue
            if target.exists() and any(target.iterdir()):
                raise AirError(f"{target}: is in the way, and has no {marker} folder. Move it elsewhere.")
            try:
                download(
                    f"{mirror.rstrip('/')}/{archive.name}" if mirror else DRIVE + drive_id, archive, stage
                )
            except Refused as refusal:
                # Drive refuses files one by one, and the user should hear of both at once.
                refusals.append(str(refusal))
            else:
                unpack(archive, marker, target, stage)
        if refusals:
            raise Refused("\n".join(refusals))
    paths = {"maps": folder / MAPS_FOLDER, "fixations and answers": folder / FIXATIONS_FOLDER}
    return Fetched(paths, next_commands(folder, "val", mirror))
