"""Remaking the supplement's Tables 5 and 6 and its Fig. 2."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from air_eval.errors import AirError
from air_eval.formats.files import PathLike, list_folder, write_files
from air_eval.formats.journal import Journal, lasting_journal
from air_eval.formats.locks import locked
from air_eval.models.experiments.figure import side_by_side
from air_eval.models.experiments.plan import (
    AIR_M,
    FIGURE_2,
    SHARED,
    TABLE_5,
    TABLE_6,
    Inputs,
    Splits,
    synthetic_inputs,
)
from air_eval.models.experiments.runs import Runner
from air_eval.models.experiments.tables import Tables, runs_frame, thin_columns
from air_eval.models.registry import find_model
from air_eval.reporting.style import figure_files
from air_eval.reporting.table import Table
from air_eval.reporting.text import frame_to_csv, table_files, to_markdown
from air_eval.runtime.spreading import under_torchrun
from air_eval.study.study import open_study
from air_eval.synthetic.world import WorldSize
from air_eval.workflow.decompose import decompose

JOURNAL, RUNS = "journal.db", "runs.csv"
SYNTHETIC = "The data is synthetic: these figures test the method, and say nothing of its accuracy on GQA."


@dataclass(frozen=True)
class Reproduction:
    path: Path
    runs: pd.DataFrame
    """A row for each run: its accuracies, its AiR-E, and that by operation."""
    tables: dict[str, Table]


def reproduce(
    work: PathLike,
    inputs: Inputs | None = None,
    *,
    out: PathLike | None = None,
    seeds: int = 3,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    world: WorldSize | None = None,
    device: str = "auto",
    workers: int = 0,
) -> Reproduction:
    """Train UpDown under every supervision in the folder `work`, and write the tables and figure to `out`.

    `inputs` names GQA's files. Without it, a synthetic world of the size `world` is made, and the `preset`
    defaults to `small`, not `paper`. Each model is trained `seeds` times, with the changes in `settings`,
    while `workers` processes read batches ahead. `device` is `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.

    Called again, it goes on where it stopped; called in several processes at once, they share the runs.
    """
    work, settings, synthetic = Path(work), SHARED | dict(settings or {}), inputs is None
    out, world = Path(out or work / "report"), world or WorldSize()
    preset = preset or ("small" if synthetic else "paper")
    _check_options(preset, settings, seeds, out)
    data = asdict(world) if inputs is None else {k: v and v.resolve() for k, v in asdict(inputs).items()}
    if work.exists() and list_folder(work) and not (work / JOURNAL).exists():
        raise AirError(f"{work}: is not empty, and holds no experiment of this version. Give a new folder.")
    with locked(work / ".lock"), lasting_journal(work / JOURNAL) as journal:
        _agree(journal, work, "settings", {"preset": preset, **settings, **data})
        inputs = inputs or synthetic_inputs(work, world)
        splits = inputs.load()
        prints = {f"{name} data": split and split.fingerprint() for name, split in splits._asdict().items()}
        _agree(journal, work, "data", prints)
        study = decompose(
            work / "study",
            inputs.val_questions,
            inputs.val_scene_graphs,
            cooccurrence=inputs.train_scene_graphs,
            images=inputs.images,
            synthetic=synthetic,
        )

    with lasting_journal(work / JOURNAL) as journal:
        runner = Runner(
            work / "runs", journal, inputs, splits, study, preset, settings, device, workers, quiet=synthetic
        )
        results = runner.run_all([(variant, seed) for seed in range(seeds) for variant in TABLE_5 + TABLE_6])
    runs, study = runs_frame(results, range(seeds)), open_study(work / "study")

    notes = [SYNTHETIC] * synthetic + _notes(preset, settings, splits)
    simulated = open_study(inputs.human).source("H-Tot").info.simulated
    tables = Tables(runs, range(seeds), notes, simulated, study.signature, thin_columns(study)).all()
    title = f"Attention under each supervision, seed 0{' (synthetic data)' * synthetic}"
    figure = side_by_side(study, {variant.label: variant.run(0) for variant in FIGURE_2}, title)
    files = {RUNS: frame_to_csv(runs.reset_index()).encode(), "README.md": _page(tables).encode()}
    files |= figure_files("figure-2", figure)
    for stem, table in tables.items():
        files |= table_files(stem, table)
    with locked(work / ".lock"):
        write_files({out / name: content for name, content in files.items()}, replace=True)
    return Reproduction(out, runs, tables)


def _check_options(preset: str, settings: Mapping[str, Any], seeds: int, out: Path) -> None:
    """Fail now, and not after hours of training."""
    if under_torchrun():  # each process takes another run, and their gradients would be averaged
        raise AirError('Start this without torchrun: once for each GPU, with `device="cuda:N"`.')
    if seeds < 1:
        raise AirError("Give at least one seed.")
    if "phi" in settings:
        raise AirError("Table 6 varies phi itself. Leave it out of `settings=`.")
    entries = [find_model(variant.model) for variant in TABLE_5]
    for key, value in settings.items():
        owner = next((e for e in entries if key in e.setting_names()), find_model(AIR_M.model))
        owner.configure(preset, {key: value})
    if out.exists() and not (out / RUNS).exists() and (out.is_file() or list_folder(out)):
        raise AirError(f"{out}: holds files that are not this report's. Give `out=` a new folder.")


def _agree(journal: Journal, work: Path, key: str, settings: Mapping[str, object]) -> None:
    """Record what the folder is for, so that runs of different experiments never share a table."""
    for change in journal.changes(key, {name: str(value) for name, value in settings.items()}).values():
        raise AirError(f"{work}: was started with {change}. Give what it had, or a new folder.")


def _notes(preset: str, settings: Mapping[str, Any], splits: Splits) -> list[str]:
    recipe = find_model(AIR_M.model).presets[preset].recipe
    chosen = ", ".join(f"{key} = {value}" for key, value in {"epochs": recipe.epochs, **settings}.items())
    used = {name: data for name, data in splits._asdict().items() if data}
    sizes = ", ".join(f"{len(data):,} {name}" for name, data in used.items() if data is not splits.human)
    notes = [f"Preset {preset}, {chosen}.", f"Questions: {sizes}; {len(splits.human):,} with maps for HAN."]
    for name, data in used.items():
        notes += [
            f"Left out of the {name} data: {n:,} questions ({why})." for why, n in data.left_out.items()
        ]
    if seen := len(set(splits.human.question_ids) & set(splits.validation.question_ids)):
        notes.append(f"HAN's teacher learned from people's maps of {seen:,} of the validation questions.")
    return notes


def _page(tables: Mapping[str, Table]) -> str:
    parts = [
        "# Attention supervision\n",
        f"Made by air-eval's `reproduce`. `{RUNS}` has every run's figures.\n",
    ]
    parts += map(to_markdown, tables.values())
    parts.append(
        "**Fig. 2.** The first question of each of the commonest programs, chosen without looking at any"
        " model. Its regions include the stand-ins for absent objects. Under each map is that model's"
        " answer.\n\n"
        "![Attention under each supervision](figure-2.png)\n"
    )
    return "\n".join(parts)
