import numpy as np
import pytest

from air_eval.errors import AirError
from air_eval.formats.journal import lasting_journal, open_journal


def interrupt(out, settings):
    with pytest.raises(KeyboardInterrupt), open_journal(out, settings) as journal:
        journal.remember("array", np.ndarray, lambda: np.eye(2))
        journal.remember("empty", list[int], list)
        raise KeyboardInterrupt


def test_an_interrupted_run_skips_what_it_finished_and_leaves_no_journal(tmp_path):
    interrupt(tmp_path / "out", {"size": "3"})
    with open_journal(tmp_path / "out", {"size": "3"}) as journal:
        assert journal.remember("array", np.ndarray, pytest.fail).tolist() == [[1, 0], [0, 1]]
        assert journal.remember("empty", list[int], pytest.fail) == []
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("other", "message"), [({"size": "4"}, "size '3', not '4'"), ({}, "'3', not None")])
def test_work_done_with_other_settings_is_never_used(tmp_path, other, message):
    interrupt(tmp_path / "out", {"size": "3"})
    with pytest.raises(AirError, match=message), open_journal(tmp_path / "out", other):
        pass
    with open_journal(tmp_path / "out", other, replace=True) as journal:
        assert journal.recall("array", np.ndarray) is None


def test_two_users_of_a_journal_see_each_others_work(tmp_path):
    with lasting_journal(tmp_path / "db") as one, lasting_journal(tmp_path / "db") as other:
        assert one.recall("a", int) is None
        other.store("a", 1)
        one.store("b", one.recall("a", int) + 1)
        assert other.recall("b", int) == 2


def test_another_file_in_its_place_is_named_and_left_alone(tmp_path):
    (tmp_path / "out.partial").write_text("my notes")
    with pytest.raises(AirError, match=r"out\.partial: cannot keep"), open_journal(tmp_path / "out", {}):
        pass
    assert (tmp_path / "out.partial").read_text() == "my notes"


def test_a_number_of_numpys_comes_back_as_a_number():
    with open_journal(None, {}) as journal:
        journal.store("box", (np.float64(0.5), np.int64(2)))
        assert journal.recall("box", tuple[float, int]) == (0.5, 2)
