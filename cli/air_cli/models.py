"""`air models`, `air train`, `air predict` and `air reproduce`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from air_cli.output import Json, print_json, print_table

app = typer.Typer()

Device = Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")]
Annotations = Annotated[
    list[Path] | None, typer.Option(help="Answer files, where the format keeps them apart.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; `air models NAME` lists them."),
]
Cooccurrence = Annotated[Path | None, typer.Option(help="Scene graphs for co-occurrence, as in decompose.")]
Glove = Annotated[
    Path | None, typer.Option(help="GloVe vectors to start from, such as glove.6B.zip/glove.6B.300d.txt.")
]
Workers = Annotated[int, typer.Option(min=0, help="Processes that read batches ahead. Use a few with a GPU.")]


def _for_gqa(text: str) -> Any:
    return typer.Option(help=f"On GQA: {text}")


@app.command()
def models(
    name: Annotated[str | None, typer.Argument(help="A model whose settings to list.")] = None,
    as_json: Json = False,
) -> None:
    """List the models that can be trained, or one model's settings.

    `air train --set` changes a setting. Every model has those below, in which lengths of time are in epochs.

    `batch_size` is that of all processes together. `optimizer` is adam, adamw, adamax or muon, `clip` bounds
    the gradient's norm, and `max_answers` is the size of the answer vocabulary.

    The learning `rate` rises for the length of `warmup`, and then follows the `schedule`. With `exponential`
    it is multiplied by `decay` over each `decay_every`. With `steps` it is multiplied by `decay` at
    `decay_after` and then after each `decay_every`, at most `decays` times. With `cosine` it falls to 0 at
    the end.

    `questions_per_image` shuffles an image's questions in groups of that many, which is faster; 1 is the
    papers' plain shuffle. `log_every` is the number of updates between rows of the log, and between saved
    states. `keep` says whether the `best` or the `last` epoch becomes the checkpoint when there is validation
    data.

    `precision=auto` trains in bfloat16 on a CUDA GPU that has it and otherwise in float32, and always
    evaluates in float32. `precision=bfloat16` does both in bfloat16.
    """
    from air_eval.models.registry import list_models, list_settings

    rows = (list_settings(name) if name else list_models()).to_dict("records")
    if as_json:
        print_json(rows)
    else:
        print_table([{key: "null" if v is None else str(v) for key, v in row.items()} for row in rows])


@app.command()
def train(
    model: Annotated[str, typer.Argument(help="A name from `air models`, such as mfb-o-soft.")],
    out: Annotated[Path, typer.Option(help="The folder for the checkpoint, the log and the state.")],
    questions: Annotated[list[Path], typer.Option(help="Training questions. May be repeated.")],
    features: Annotated[Path | None, typer.Option(help="A store made by `air features`.")] = None,
    scene_graphs: Annotated[Path | None, typer.Option(help="The training scenes, for AiR-M and ASM.")] = None,
    cooccurrence: Cooccurrence = None,
    annotations: Annotations = None,
    dataset: Annotated[str, typer.Option(help="The files' format: gqa, vqa, clevr or shapes.")] = "gqa",
    val_questions: Annotated[list[Path] | None, typer.Option(help="Answered after each epoch.")] = None,
    val_features: Annotated[Path | None, typer.Option(help="If not in --features.")] = None,
    val_annotations: Annotations = None,
    human: Annotated[Path | None, typer.Option(help="For HAN: a study with people's maps.")] = None,
    human_source: Annotated[str, typer.Option(help="Which of that study's sources.")] = "H-Tot",
    preset: Annotated[str, typer.Option(help="Sizes and recipe; see `air models NAME`.")] = "paper",
    changes: Changes = None,
    epochs: Annotated[int | None, typer.Option(min=0, help="Short for --set epochs=N.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the first weights, the batches and dropout.")] = 0,
    glove: Glove = None,
    device: Device = "auto",
    workers: Workers = 0,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out, if any.")] = False,
    as_json: Json = False,
) -> None:
    """Train a bundled model. Start it with torchrun for several GPUs.

    --out gets the checkpoint `model.safetensors`, the losses and accuracies in `log.csv`, and
    `state.safetensors`, which only --resume needs. The checkpoint holds the weights, settings and
    vocabularies, and where the features were. On a CPU, with the same numbers of processes and threads, a
    resumed run ends with the weights of an unbroken one. On a GPU it sees the same batches, but some kernels
    are not deterministic.

    A question whose image has no features is left out. An answer outside the vocabulary adds no answer loss,
    and a step that no proposal overlaps adds no attention loss. All three are counted.

    For VQA, give the answers with --annotations. A file may be gzipped or in its zip, as in
    `Questions_Val_mscoco.zip/OpenEnded_mscoco_val2014_questions.json`. The store's ids may have the form
    `COCO_val2014_000000000042`, `000000000042` or `42`, but must have the first if Visual Genome's photos are
    in it too. For CLEVR, an image's id is the stem of its file. For SHAPES, give a split such as
    `train.large`, and no --features.
    """
    from air_eval.errors import AirError
    from air_eval.models.data.loading import load_dataset
    from air_eval.models.registry import find_model
    from air_eval.models.train import train as train_model

    settings = parse_changes(changes) | ({} if epochs is None else {"epochs": str(epochs)})
    find_model(model).configure(preset, settings)  # a slip should not wait for the data to load
    if (val_features or val_annotations) and not val_questions:
        raise AirError("--val-features and --val-annotations need --val-questions.")
    data = load_dataset(
        questions,
        features,
        dataset=dataset,
        annotations=annotations or (),
        scene_graphs=scene_graphs,
        cooccurrence=cooccurrence,
    )
    validation = people = None
    if val_questions:
        validation = load_dataset(
            val_questions, val_features or features, dataset=dataset, annotations=val_annotations or ()
        )
    if human and features:
        from air_eval.models.data.human import human_dataset

        people = human_dataset(human, features, human_source)
    run = train_model(
        model,
        data,
        out,
        validation=validation,
        human=people,
        preset=preset,
        settings=settings,
        seed=seed,
        glove=glove,
        device=device,
        workers=workers,
        resume=resume,
    )
    if not run.leads:
        return
    if as_json:
        history = run.history.to_dict("records")
        print_json({"checkpoint": run.checkpoint, "accuracy": run.accuracy, "history": history})
    else:
        print_table([{"checkpoint": run.checkpoint, "validation accuracy": run.accuracy}])


@app.command()
def predict(
    checkpoints: Annotated[
        list[Path], typer.Argument(help="A checkpoint or run folder; several are averaged.")
    ],
    questions: Annotated[list[Path], typer.Option(help="The questions to answer. May be repeated.")],
    features: Annotated[Path | None, typer.Option(help="Default: the store used in training.")] = None,
    annotations: Annotations = None,
    dataset: Annotated[str | None, typer.Option(help="The files' format. Default: as in training.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write the submission JSON here.")] = None,
    device: Device = "auto",
    batch_size: Annotated[
        int, typer.Option(min=1, help="Questions at a time. Lower it to save memory.")
    ] = 256,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite --out.")] = False,
    as_json: Json = False,
) -> None:
    """Answer a file of questions, and print the accuracy where the answers are known.

    It needs no study and no scene graphs, so it also takes the test splits. --out has the data set's own
    format for submissions. Several checkpoints may be of different models, with different answer
    vocabularies.

    Answers are graded by the data set's own rule, and a right answer outside the vocabulary counts as wrong.
    If a VQA file has `multiple_choices`, the prediction is the likeliest choice. A CLEVR question's type
    comes from its program's last function, and a SHAPES question's type is its length.
    """
    from air_eval.models.predict import predict as answer

    result = answer(
        checkpoints,
        questions,
        features=features,
        annotations=annotations or (),
        dataset=dataset,
        out=out,
        device=device,
        batch_size=batch_size,
        replace=replace,
    )
    answered, by_type = len(result.answers), result.by_type.to_dict("records")
    if as_json:
        summary = {"questions": answered, "accuracy": result.accuracy, "by_type": by_type}
        print_json(summary | {"left_out": result.left_out, "out": out})
        return
    notes = [f"Questions answered: {answered:,}."]
    notes += [f"Left out {count:,}: {reason}." for reason, count in result.left_out.items()]
    notes += [f"Wrote {out}."] if out else []
    if result.accuracy is None:
        print(*notes, "The file has no answers to check them against.")
    else:
        total = {
            "type": "all",
            "questions": int(result.answers["credit"].count()),
            "accuracy": result.accuracy,
        }
        print_table([*by_type, total], caption=" ".join(notes))


@app.command()
def reproduce(
    work: Annotated[Path, typer.Argument(help="The folder for the runs. Give it again to go on.")],
    out: Annotated[Path | None, typer.Option(help="The report's folder. Default: WORK/report.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many runs of each model.")] = 3,
    preset: Annotated[str | None, typer.Option(help="Default: small if synthetic, else paper.")] = None,
    changes: Changes = None,
    scenes: Annotated[
        int | None, typer.Option(min=10, help="Training scenes of the synthetic world.", show_default="2000")
    ] = None,
    train_questions: Annotated[Path | None, _for_gqa("the training questions.")] = None,
    train_scene_graphs: Annotated[Path | None, _for_gqa("their scene graphs.")] = None,
    val_questions: Annotated[Path | None, _for_gqa("the validation questions.")] = None,
    val_scene_graphs: Annotated[Path | None, _for_gqa("their scene graphs.")] = None,
    features: Annotated[Path | None, _for_gqa("a store with the proposals of all splits.")] = None,
    human: Annotated[Path | None, _for_gqa("a study with the source H-Tot, for HAN.")] = None,
    test_questions: Annotated[Path | None, _for_gqa("test-dev, for Table 5 (optional).")] = None,
    images: Annotated[Path | None, _for_gqa("photos, for Fig. 2 (optional).")] = None,
    glove: Annotated[Path | None, _for_gqa("word vectors (optional).")] = None,
    device: Device = "auto",
    workers: Workers = 0,
    as_json: Json = False,
) -> None:
    """Remake the supplement's Tables 5 and 6 and Figure 2, on a synthetic world or on GQA.

    Repeat the command to resume it. To train one run again, delete its folder in `WORK/runs/`. If you start
    it several times on one folder, such as once for each GPU, the processes share the runs. Do not use
    torchrun.

    On GQA, Table 5's accuracy is on test-dev and Table 6's on val, as in the paper. AiR-E is always on val,
    since test-dev has no scene graphs. AiR-D's questions are from val too, so the tables say how many of them
    HAN's teacher has seen.
    """
    from air_eval.errors import AirError
    from air_eval.models.experiments.plan import Inputs
    from air_eval.models.experiments.reproduce import reproduce as remake
    from air_eval.synthetic.world import WorldSize

    needed = {
        "train_questions": train_questions,
        "train_scene_graphs": train_scene_graphs,
        "val_questions": val_questions,
        "val_scene_graphs": val_scene_graphs,
        "features": features,
        "human": human,
    }
    optional = {"test_questions": test_questions, "images": images, "glove": glove}
    given = {name: path for name, path in (needed | optional).items() if path}
    if given and (missing := [f"--{name.replace('_', '-')}" for name in needed if name not in given]):
        raise AirError(f"For data of your own, also give {', '.join(missing)}.")
    if given and scenes:
        raise AirError("--scenes is for the synthetic world. Leave it out with data of your own.")
    scenes = scenes or WorldSize.train_scenes
    result = remake(
        work,
        Inputs(**given) if given else None,
        out=out,
        seeds=seeds,
        preset=preset,
        settings=parse_changes(changes),
        world=WorldSize(train_scenes=scenes, val_scenes=max(5, scenes // 5)),
        device=device,
        workers=workers,
    )
    if as_json:
        print_json({"report": result.path, "runs": result.runs.reset_index().to_dict("records")})
        return
    for table in (result.tables["table-5"], result.tables["table-6"]):
        headings = [table.row_heading, *table.columns]
        cells = [
            [row.marked_label, *(table.text(c.value) for c in row.cells)] for row in table.blocks[0].rows
        ]
        print_table([dict(zip(headings, row)) for row in cells], table.title, " ".join(table.notes))
    print(f"Wrote {result.path}.")


def parse_changes(changes: list[str] | None) -> dict[str, str]:
    pairs = [change.partition("=") for change in changes or ()]
    for key, sign, _ in pairs:
        if not sign:
            raise typer.BadParameter(f"{key!r} is not KEY=VALUE, as in --set rate=1e-3.", param_hint="--set")
    values = {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
    return {key: "null" if value.lower() == "none" else value for key, value in values.items()}
