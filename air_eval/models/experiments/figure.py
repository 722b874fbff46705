"""Fig. 2: the supervisions' attention side by side."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from air_eval.attention.raster import render
from air_eval.reporting.overlay import PLAIN_GROUND, draw_regions, draw_scene, fit, overlay
from air_eval.reporting.style import COLOURS, PAGE_WIDTH, drawable, paper_style
from air_eval.study.study import Study

ROWS, SIDE = 8, 256


def choose_questions(study: Study, sources: Mapping[str, str]) -> list[str]:
    """One question for each of the commonest programs, each on another image, whatever the models did."""
    usable = set(study.catalog.ids)
    for name in sources.values():
        usable &= {question_id for maps in study.maps(name) for question_id in maps.question_ids}
    questions = study.questions[study.questions["question_id"].isin(usable)]
    pictured = questions[[study.photo(image_id) is not None for image_id in questions["image_id"]]]
    questions = pictured if len(pictured) else questions
    programs = study.steps["operation"].astype(str).groupby(study.steps["question"]).agg(" ".join)
    programs = programs.reindex(questions.index).dropna()
    chosen: dict[str, str] = {}
    for program in programs.value_counts().sort_index().sort_values(ascending=False, kind="stable").index:
        alike = questions.loc[programs.index[programs == program]]
        for question in alike[~alike["image_id"].isin(chosen)].head(1).itertuples():
            chosen[question.image_id] = question.question_id
        if len(chosen) == ROWS:
            break
    return list(chosen.values())


@paper_style()
def side_by_side(study: Study, sources: Mapping[str, str], title: str) -> Figure:
    """A row for each question: its regions, then each source's whole map above its answer."""
    question_ids = choose_questions(study, sources)
    figure = Figure(figsize=(PAGE_WIDTH, 0.45 + 0.95 * len(question_ids)))
    figure.suptitle(title)
    grid = figure.subplots(len(question_ids), 2 + len(sources), squeeze=False)
    for row, question_id in zip(grid, question_ids):
        _draw_question(row, study, question_id, list(sources.values()))
    for axes, label in zip(grid[0], ["", "Regions", *sources]):
        axes.set_title(label)
    return figure


def _draw_question(row: list[Axes], study: Study, question_id: str, names: list[str]) -> None:
    question = study.questions.iloc[study.catalog.rows[question_id]]
    scene = int(question["width"]), int(question["height"])
    size, picture = fit(scene, SIDE), study.picture(question["image_id"])
    photo = picture.resize(size) if picture else Image.new("RGB", size, PLAIN_GROUND)
    text = textwrap.fill(drawable(str(question["question"])), 19, max_lines=6)
    row[0].text(
        0, 0.5, f"{text}\n→ {drawable(str(question['answer']))}", va="center", size=6.5, in_layout=False
    )
    row[0].set_axis_off()
    draw_scene(row[1], photo, scene)
    draw_regions(row[1], np.unique(np.concatenate(study.regions(question_id)), axis=0))
    for axes, name in zip(row[2:], names):
        heat = render(next(study.maps(name, [question_id])), 0, scene, size)
        draw_scene(axes, overlay(photo, heat), scene)
        if (answers := study.answers(name)) is not None:
            said = answers.loc[answers["question_id"] == question_id, "prediction"].tolist()
            mark, colour = ("✓", COLOURS[2]) if said == [question["answer"]] else ("✗", COLOURS[1])
            axes.set_xlabel(f"{drawable(''.join(said))} {mark}", color=colour, size=7, labelpad=1)
