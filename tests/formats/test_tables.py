"""Tables that the usual libraries for CSV read wrongly, and in silence."""

import pytest

from air_eval import AirError
from air_eval.formats.tables import read_table


@pytest.fixture
def read(tmp_path):
    def written(text):
        (tmp_path / "a.csv").write_text(text, "utf-8")
        return read_table(tmp_path / "a.csv", {name: [name] for name in ("id", "x", "y")}, ["id"])

    return written


def test_ids_stay_text_below_a_title_and_a_repeated_header(read):
    table = read("Run 1, day 2\n\nid;x;y\n0123;0,5;1\n   \nid;X;Y\nNA;1,250\n123;NA;3\n")
    assert table.labels("id") == ["0123", "NA", "123"]
    assert table.numbers("x") == pytest.approx([0.5, 1.25, float("nan")], nan_ok=True)
    assert table.where(2).endswith("a.csv, line 8")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('id,x\n1,"red\n2,blue\n', "quote left open"),
        ("id,x\n1,blue, I think\n2,red\n", "line 2: 3 cells under 2 names"),
        ("id,x,y\n1,2,3\nid,y,x\n4,6,5\n", "line 3: a second header"),
    ],
)
def test_cells_never_move_to_another_row_or_column(read, text, cause):
    with pytest.raises(AirError, match=cause):
        read(text)
