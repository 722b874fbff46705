import io

import numpy as np
import pytest
from PIL import Image

from air_eval.reporting.look_figure import telling_words
from air_eval.reporting.style import figure_bytes
from tests.look.simulated import COLUMNS, ROWS, cell_of, looked

pytestmark = pytest.mark.filterwarnings("error")


def test_each_panel_has_the_map_and_the_score_of_the_word_above_it():
    figure = looked(boxes=[(0, 0, 2, 2)]).figure
    figure.set_dpi(100)
    drawn = Image.open(io.BytesIO(figure_bytes(figure, "png", 100))).convert("L")
    for axes, (label, number) in zip(
        figure.axes[1:], {"Whole question": 0, "color": 2, "cup": 5, "red": 8}.items(), strict=True
    ):
        x0, y0, x1, y1 = axes.get_window_extent().extents
        panel = drawn.crop((x0, drawn.height - y1, x1, drawn.height - y0))
        cells = panel.resize((COLUMNS, ROWS), Image.Resampling.BOX)
        assert divmod(np.argmax(cells), COLUMNS) == cell_of(number)
        own = [text.get_text() for text in figure.texts if abs(text.get_position()[0] * 100 - x0) < 1]
        assert own == [label, f"AiR-E {number}.00"]


def test_the_words_shown_are_distinct_peak_highest_and_come_from_both_texts():
    shown = looked("Is the cat on the mat?", "The one two three Two four five six seven eight")
    shown.reply.maps[:] *= 100 * np.array([99, 2, 2, 9, 8, 7, 1, 6, 5, 4])[:, None, None]
    labels = [one.label for one in telling_words(shown.view)]
    assert labels == ["cat", "mat", "three", "Two", "four", "six", "seven", "eight"]
    shown.reply.maps[7] = shown.reply.maps[3] * 0.99
    labels = [one.label for one in telling_words(shown.view)]
    assert labels == ["cat", "mat", "one", "three", "Two", "four", "seven", "eight"]


@pytest.mark.parametrize(
    ("size", "question", "reply"),
    [
        ((2000, 9), "Is $a$ WWW 猫? " * 40, "the wide mmmm " * 200),
        ((9, 2000), None, ""),
        ((1, 1), "?", "W" * 300),
    ],
    ids=["wide and wordy", "tall and silent", "one pixel"],
)
def test_all_text_lies_within_the_figure(size, question, reply):
    figure = looked(question, reply, photo=Image.new("RGB", size), boxes=[(0, 0, 1, 1)] * 5).figure
    for ending in ("png", "pdf"):
        assert figure_bytes(figure, ending, 50)
    for text in figure.texts:
        assert all(figure.bbox.contains(*corner) for corner in text.get_window_extent().corners()), text
