"""From the replies of a bundle to the tables that a study keeps of them, a block at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from air_eval.analysis.shuffling import partners_elsewhere
from air_eval.analysis.word_maps import concentration, evidence
from air_eval.attention.maps import Maps
from air_eval.columns import as_table, labels, lists, texts, to_arrow
from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.parallel import in_parallel
from air_eval.progress import track
from air_eval.ragged import offsets_of, ranges, reduce_rows
from air_eval.sources.source import Source
from air_eval.steps.plan import lengths
from air_eval.study.reply_files import MENTIONS, OBJECTS, REPLIES, VOCABULARY, WORD_MAPS, WORDS
from air_eval.study.step_names import step_names
from air_eval.study.study import Study
from air_eval.study.word_maps import word_maps_table
from air_eval.text.alignment import StepName, can_be_mentioned, mentioning_words
from air_eval.text.passage import Passage
from air_eval.text.vocabulary import Mention, Vocabulary
from air_eval.text.words import word_spans

Block = dict[str, Passage]
"""Some replies, by question id."""
OF_A_MAP = ("on_image", "concentration", "strength")
"""The measures of a word that know nothing of the question's regions."""


def reply_tables(study: Study, source: Source) -> Iterator[tuple[str, pa.Table]]:
    """The parts of each table, with its key."""
    scorer, blocks = _ReplyScorer(study, source.reply_questions), source.replies

    def score(number: int) -> dict[str, pa.Table]:
        with files.naming(source.origin):
            return scorer.tables(blocks[number](), blocks[number - 1])

    for tables in track(in_parallel(score, range(len(blocks))), "Scoring words", len(blocks)):
        yield from tables.items()
    if scorer.vocabulary.names:
        yield VOCABULARY, as_table({"object": texts(scorer.vocabulary.names)})


class _ReplyScorer:
    def __init__(self, study: Study, questions: Sequence[int]) -> None:
        self._study, self.vocabulary = study, Vocabulary(study.manifest.conventions.vocabulary)
        ids = [study.catalog.ids[question] for question in questions]
        self._steps = dict(zip(questions, step_names(study, ids)))

    def tables(self, replies: Block, neighbours: Callable[[], Block]) -> dict[str, pa.Table]:
        passages, questions = list(replies.values()), self._study.codes(replies).astype(np.int32)
        steps = [self._steps[question] for question in questions.tolist()]
        mentions, named = [], []
        for (question_id, passage), own in zip(replies.items(), steps):  # A text is cut into words once.
            _check(question_id, passage)
            mentions.append(mentioning_words(passage.text, own))
            named.append(self.vocabulary.mentions(passage.text) if self.vocabulary.names else [])
        counts = lengths([passage.spans for passage in passages])
        measures = self._measures(replies, self._donors(replies, neighbours), questions, counts)
        tables = {
            REPLIES: {
                "question": to_arrow(questions),
                "question_id": self._study.id_column.take(to_arrow(questions)),
                "text": texts([passage.text for passage in passages]),
                "words": to_arrow(counts),
                "is_cut_off": to_arrow(np.array([passage.is_cut_off for passage in passages], bool)),
            },
            WORDS: _word_columns(questions, passages, counts, mentions)
            | {name: to_arrow(values) for name, values in measures.items()},
            MENTIONS: _mention_columns(questions, steps, mentions, self._study.catalog.answers),
        }
        if self.vocabulary.names:
            tables[OBJECTS] = _object_columns(self.vocabulary, questions, steps, named, counts, measures)
        kept = word_maps_table(questions, [passage.maps for passage in passages])
        return {key: as_table(columns) for key, columns in tables.items()} | {WORD_MAPS: kept}

    def _donors(self, replies: Block, neighbours: Callable[[], Block]) -> list[tuple[str, Passage] | None]:
        """For each reply, one about another image: from its own block, unless that is all about one."""

        def with_words(block: Block) -> tuple[list[str], np.ndarray]:
            ids = [question_id for question_id, reply in block.items() if len(reply.spans)]
            return ids, self._study.catalog.images[self._study.codes(ids)]

        pool = replies if len(set(with_words(replies)[1])) > 1 else replies | neighbours()
        (ids, images), rng, donors = with_words(pool), np.random.default_rng(0), {}
        for own, other in enumerate(partners_elsewhere(images, rng)):
            choice = [other] if images[other] != images[own] else np.flatnonzero(images != images[own])
            if len(choice):
                donor = ids[rng.choice(choice)]
                donors[ids[own]] = donor, pool[donor]
        return list(map(donors.get, replies))

    def _measures(
        self,
        replies: Block,
        donors: list[tuple[str, Passage] | None],
        questions: np.ndarray,
        counts: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """A value a word, by column."""
        study, names = self._study, ("evidence", "shuffled", *OF_A_MAP)
        measures = dict(zip(names, np.full((len(names), counts.sum()), np.nan, np.float32)))
        asked, is_flat = np.repeat(questions, counts), study.manifest.conventions.zero_map_is_flat
        on_evidence = partial(evidence, plan=study.plan, sizes=study.catalog.sizes, empty_is_flat=is_flat)
        for words, maps in _by_grid(list(replies.items()), counts):
            measures["evidence"][words] = on_evidence(maps, asked[words])
            measures["concentration"][words] = concentration(maps.values)
            measures["strength"][words] = np.maximum(maps.values, 0).sum(axis=(1, 2), dtype=np.float64)
        for words, maps in _by_grid(donors, counts):
            measures["shuffled"][words] = on_evidence(maps, asked[words])
        for reply, start in zip(replies.values(), offsets_of(counts).tolist()):
            if reply.on_image is not None:
                measures["on_image"][start : start + len(reply.spans)] = reply.on_image
        return measures


def _by_grid(
    replies: Sequence[tuple[str, Passage] | None], counts: np.ndarray
) -> Iterator[tuple[np.ndarray, Maps]]:
    """So many maps, evenly spaced, from each reply: those of one shape, with their rows among all."""
    alike = defaultdict(list)
    for row, (reply, count) in enumerate(zip(replies, counts.tolist())):
        if reply and count:
            question_id, grids = reply[0], reply[1].maps
            if count != len(grids):
                grids = grids[(2 * np.arange(count) + 1) * len(grids) // (2 * count)]
            alike[grids.shape[1:]].append((row, [question_id] * count, grids))
    for rows, ids, values in (map(list, zip(*own)) for own in alike.values()):
        words = ranges(offsets_of(counts)[rows], counts[rows])
        yield words, Maps(list(chain.from_iterable(ids)), np.concatenate(values))


def _check(question_id: str, reply: Passage) -> None:
    if not np.array_equal(reply.spans, word_spans(reply.text)):
        raise AirError(
            f"the reply to question {question_id!r} is not cut into the words that steps are matched with. "
            "Give a map for each row of `word_spans(text)`, from air_eval.text.words."
        )
    # A share that was summed in half precision may pass 1 a little.
    if reply.on_image is not None and ((reply.on_image < 0) | (reply.on_image > 1.02)).any():
        raise AirError(f"the reply to question {question_id!r} has shares `on_image` outside 0–1. Mend them.")


def _word_columns(
    questions: np.ndarray, passages: list[Passage], counts: np.ndarray, mentions: list[list[list[int]]]
) -> dict[str, pa.Array]:
    per_step, step_counts = list(chain.from_iterable(mentions)), lengths(mentions)
    sizes = lengths(per_step)
    rows = np.repeat(np.repeat(offsets_of(counts)[:-1], step_counts), sizes)
    rows += np.fromiter(chain.from_iterable(per_step), np.int64)
    steps = np.repeat(ranges(0, step_counts), sizes)[np.argsort(rows, kind="stable")].astype(np.int16)
    start, end = np.concatenate([passage.spans for passage in passages]).astype(np.int32).T
    return {
        "question": to_arrow(np.repeat(questions, counts)),
        "word": to_arrow(ranges(0, counts).astype(np.int32)),
        "start": to_arrow(start),
        "end": to_arrow(end),
        "word_text": labels([word for passage in passages for word in passage.words]),
        "steps": lists(np.bincount(rows, minlength=counts.sum()), to_arrow(steps)),
    }


def _mention_columns(
    questions: np.ndarray,
    steps: list[list[StepName]],
    mentions: list[list[list[int]]],
    answers: Sequence[str | None],
) -> dict[str, pa.Array]:
    step_counts = lengths(steps)
    in_answer: Iterator[list[list[int]]] = (
        mentioning_words(answer, own) if (answer := answers[question]) else [[]] * len(own)
        for question, own in zip(questions, steps)
    )
    return {
        "question": to_arrow(np.repeat(questions, step_counts)),
        "step": to_arrow(ranges(0, step_counts).astype(np.int16)),
        "has_name": to_arrow(np.fromiter(chain.from_iterable(map(can_be_mentioned, steps)), bool)),
        "in_answer": to_arrow(lengths(list(chain.from_iterable(in_answer))) > 0),
        "words": to_arrow(lengths(list(chain.from_iterable(mentions)))),
    }


def _object_columns(
    vocabulary: Vocabulary,
    questions: np.ndarray,
    steps: list[list[StepName]],
    named: list[list[Mention]],
    counts: np.ndarray,
    measures: Mapping[str, np.ndarray],
) -> dict[str, pa.Array]:
    """A row for each object that a reply names, measured at its first mention."""
    owners: list[int] = []
    names: list[str] = []
    is_present: list[bool] = []
    mentions: list[list[range]] = []
    for reply, found in enumerate(named):
        present, by_object = set(_annotated(vocabulary, steps[reply])), defaultdict(list)
        for mention in found:
            by_object[vocabulary.names[mention.name]].append(mention.rows)
        owners += [reply] * len(by_object)
        names += by_object
        is_present += [name in present for name in by_object]
        mentions += by_object.values()
    first, sizes = (
        np.array([own[0].start for own in mentions], np.int32),
        lengths([own[0] for own in mentions]),
    )
    rows = ranges(offsets_of(counts)[owners] + first, sizes)
    return {
        "question": to_arrow(questions[owners]),
        "object": labels(names),
        "is_present": to_arrow(np.array(is_present, bool)),
        "mentions": to_arrow(lengths(mentions)),
        "word": to_arrow(first),
    } | {name: to_arrow(reduce_rows(np.add, measures[name][rows], sizes, 0) / sizes) for name in OF_A_MAP}


def _annotated(vocabulary: Vocabulary, steps: list[StepName]) -> Iterator[str]:
    """The objects that a question's steps are about. A user's may say `two dogs` for `dog`."""
    for name in (step.category or step.words for step in steps):
        if name in vocabulary.names:
            yield name
        else:
            yield from (vocabulary.names[mention.name] for mention in vocabulary.mentions(name))
