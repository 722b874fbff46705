"""What each process does for `test_commands.py`, in a folder that stands for its machine."""

import json
import os
import sys
from itertools import count
from pathlib import Path
from unittest.mock import patch

from PIL import Image

import air_eval
from air_cli import main
from air_eval.errors import AirError, log
from air_eval.vlm.mapping import Mapper


def attend_until(batches, model, out, device):
    """Fail after so many batches of this process."""
    read, numbers = Mapper.read, count()

    def failing(*arguments):
        if next(numbers) == batches:
            raise AirError("Stopped.")
        return read(*arguments)

    with patch.object(Mapper, "read", failing):
        air_eval.attend(model, "cups", out, batch_size=2, device=device)


def error_of(function, *arguments):
    try:
        function(*arguments)
    except AirError as error:
        return str(error)


def in_python(rank, folder, device):
    outcomes = {"stopped": error_of(attend_until, 1 if rank else None, folder, "../stopped.npz", device)}
    outcomes["evaluated"] = air_eval.evaluate("cups", folder, device=device).sources["source"].tolist()
    model = air_eval.load_pretrained(folder, device=device)
    (photos := Path(f"../photos{rank}")).mkdir()
    for number in range(6):
        Image.new("RGB", (100, 60), (rank, 0, 0)).save(photos / f"i{number}.png")
    study = air_eval.open_study("cups", images=photos)
    outcomes["other photos"] = error_of(air_eval.sweep_heads, model, study)
    next(model.model.parameters()).data += rank
    outcomes["other weights"] = error_of(air_eval.sweep_heads, model, "cups")
    return outcomes


if __name__ == "__main__":
    rank, (commands, model, device) = int(os.environ["RANK"]), json.loads(Path("job.json").read_text())
    os.chdir(f"machine{rank}")
    for command in commands:
        sys.argv = ["air", *command]
        log.handlers.clear()
        main.run()
    Path(f"../{rank}.json").write_text(json.dumps(in_python(rank, model, device)))
