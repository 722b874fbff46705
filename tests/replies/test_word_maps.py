"""The maps that a study keeps of words."""

import numpy as np
import pytest

import air_eval
from air_eval.study.reply_files import WORD_MAPS
from air_eval.study.word_maps import read_word_maps
from tests.replies.written import write


def kept(study, name, wanted):
    parts = study.extra_parts(name, WORD_MAPS)
    return dict(pair for part in parts for pair in read_word_maps(part, np.array(wanted)))


def test_the_maps_of_words_come_back_as_they_were_written(study, written):
    found = kept(study, "Writer", [3, 11, 20])
    assert sorted(found) == [3, 11, 20]
    for code, maps in found.items():
        np.testing.assert_allclose(maps, written.replies[f"q{code}"].maps, rtol=1e-6)


@pytest.mark.parametrize("share", [0, 0.5])
def test_they_are_kept_within_keep_maps_and_every_word_is_still_scored(
    study, written, tmp_path, monkeypatch, share
):
    monkeypatch.setattr("air_eval.formats.bundle.BATCH_BYTES", 1)
    other, codes = air_eval.decompose(None, steps=written.questions), range(len(written.questions))
    bundle = write(tmp_path / "m.npz", written.replies)
    air_eval.score(other, bundle, name="all")
    sizes = [part.nbytes for part in other.extra_parts("all", WORD_MAPS)]
    room = share and (other.folder / "sources/all/maps.msgpack").stat().st_size + share * sum(sizes)
    air_eval.score(other, bundle, name="some", keep_maps=room / 1e6)
    used = sum(part.nbytes for part in other.extra_parts("some", WORD_MAPS))
    assert share * sum(sizes) - 1 <= used <= share * (sum(sizes) + 2 * max(sizes))
    assert len(kept(other, "some", codes)) < len(kept(other, "all", codes))
    assert len(other.words("some")) == len(study.words("Writer"))
