"""Time decomposing and scoring, beside the AiR authors' script if you have a checkout of it.

    python benchmarks/main_job.py FOLDER [--synthetic QUESTIONS] [--script CHECKOUT]

FOLDER holds GQA's val_balanced_questions.json, val_sceneGraphs.json and train_sceneGraphs.json, at its top or
in questions/ and scene_graphs/. --synthetic first fills it with a synthetic world of that size. Random
attention is used unless FOLDER has spatial.npy, object.npy, boxes/ and human/. The script needs OpenCV, and
FOLDER/images for the images' sizes.
"""

import argparse
import compileall
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import Cost, air, measure

import air_cli
import air_eval
from air_eval.datasets.gqa import files as gqa
from air_eval.synthetic.workload import write_attention, write_workload

ATTENTION = {"7×7 grids": "spatial.npy", "36 boxes": "object.npy", "256×256 PNGs": "human"}


@dataclass(frozen=True)
class Workload:
    questions: Path
    scene_graphs: Path
    attention: Path
    images: Path

    @classmethod
    def find(cls, folder: Path, work: Path) -> "Workload":
        questions, graphs = (
            folder / inner / name if (folder / inner / name).exists() else folder / name
            for inner, name in (("questions", gqa.QUESTIONS), ("scene_graphs", gqa.SCENE_GRAPHS))
        )
        if (folder / "spatial.npy").exists():
            return cls(questions, graphs, folder, folder / "images")
        catalog = air_eval.decompose(None, questions, graphs).catalog
        write_attention(work, catalog.ids, dict(zip(catalog.image_names, catalog.image_sizes.tolist())))
        return cls(questions, graphs, work, folder / "images")


def our_commands(workload: Workload, study: Path) -> dict[str, list[object]]:
    inputs = "--questions", workload.questions, "--scene-graphs", workload.scene_graphs
    commands = {"Decompose": air("decompose", study, *inputs)}
    for job, name in ATTENTION.items():
        boxes = ("--boxes", workload.attention / "boxes") if name == "object.npy" else ()
        commands[job] = air("score", study, workload.attention / name, *boxes)
    return commands


def script_commands(workload: Workload, script: Path, work: Path) -> dict[str, list[object]]:
    """The script also decomposes the training questions. It is given none, as we are."""
    questions = work / "questions"
    questions.mkdir()
    (questions / gqa.QUESTIONS).symlink_to(workload.questions.resolve())
    (questions / "train_balanced_questions.json").write_text("{}")
    inputs = "--question", questions, "--scene_graph", workload.scene_graphs.parent
    first = script / "pre_processing" / "process_semantics.py"
    commands = {"Decompose": [sys.executable, first, *inputs, "--mapping", script / "data", "--save", work]}
    for job, name in ATTENTION.items():
        kind = Path(name).stem
        (work / "script" / kind).mkdir(parents=True)
        commands[job] = [
            *(sys.executable, script / "AiR-E" / "attention_eval.py", *inputs, "--image", workload.images),
            *("--att_dir", workload.attention / name, "--att_type", kind, "--semantics", work),
            *("--bbox_dir", workload.attention / "boxes", "--save", work / "script" / kind),
        ]
    return commands


def time_all(commands: dict[str, list[object]], repeats: int) -> dict[str, Cost]:
    costs = {}
    for job, command in commands.items():
        costs[job] = measure(command, repeats)
        print(f"{job}: {costs[job].seconds:.2f} s", file=sys.stderr)
    seconds, megabytes = zip(*costs.values())
    return costs | {"All four": Cost(sum(seconds), max(megabytes))}


def print_agreement(workload: Workload, work: Path) -> None:
    """Compare every step under the `released` protocol with what the script wrote."""
    study = air_eval.decompose(None, workload.questions, workload.scene_graphs, protocol="released")
    for job, name in ATTENTION.items():
        kind = Path(name).stem
        boxes = workload.attention / "boxes" if kind == "object" else None
        air_eval.score(study, workload.attention / name, boxes=boxes, keep_maps=0)
        ours = air_eval.export(study, kind)
        theirs = json.loads((work / "script" / kind / "att_score.json").read_text())
        pairs = [(row, theirs[row.question_id][row.step]) for row in ours.itertuples()]
        differing = sum(
            (row.operation, row.depth) != (operation, depth) or not abs(row.air_e - float(score)) <= 0.0011
            for row, (operation, depth, score) in pairs
        )
        total = sum(map(len, theirs.values()))
        print(f"{job}: {len(pairs) - differing:,} of the script's {total:,} steps agree within 0.0011.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--synthetic", type=int, metavar="QUESTIONS")
    parser.add_argument("--script", type=Path, metavar="CHECKOUT")
    parser.add_argument("--repeats", type=int, default=3, help="of our commands; the least time counts")
    parser.add_argument("--work", type=Path, help="a new folder in which to keep what both write")
    arguments = parser.parse_args()
    if count := arguments.synthetic:
        sizes = {"questions": count, "train_graphs": min(count, 74_942), "pngs": max(count // 10, 1)}
        write_workload(arguments.folder, images=bool(arguments.script), **sizes)
    # As pip does on installing. A checkout may have no bytecode, and then every command would compile anew.
    for package in (air_eval, air_cli):
        compileall.compile_dir(package.__path__[0], quiet=1)
    with TemporaryDirectory() as temporary:
        work = arguments.work or Path(temporary)
        work.mkdir(exist_ok=True)
        workload = Workload.find(arguments.folder, work)
        theirs = arguments.script and time_all(script_commands(workload, arguments.script, work), 1)
        ours = time_all(our_commands(workload, work / "study"), arguments.repeats)
        print("| Job | air |" + " Authors' script | Ratio |" * bool(theirs))
        print("|---|--:|" + "--:|--:|" * bool(theirs))
        for job, (seconds, megabytes) in ours.items():
            row = f"| {job} | {seconds:.2f} s, {megabytes:,.0f} MB |"
            if other := theirs and theirs[job]:
                row += f" {other.seconds:.1f} s, {other.megabytes:,.0f} MB | {other.seconds / seconds:.1f}× |"
            print(row, flush=True)
        if theirs:
            print_agreement(workload, work)


if __name__ == "__main__":
    main()
