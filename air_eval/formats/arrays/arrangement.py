"""How a file pairs ids with arrays, whatever its container: by key, in records, or in columns."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from math import prod
from typing import Any, NamedTuple

from air_eval.errors import AirError
from air_eval.formats.cells import header_key

AnswerColumns = dict[str, list[Any]]
"""`question_id`, and the fields that tell how each question was answered."""

_MOST_FIELDS = 200
"""A mapping with more keys than this is keyed by id."""
_QUESTION_IDS = ("question_id", "qid", "id")
_IMAGE_IDS = ("image_id", "img_id", "id")
_BOXES = ("boxes", "bboxes", "bbox")
_MAPS = (
    *("attention_map", "attn", "attn_map", "att", "att_map", "map", "heatmap", "saliency", "saliency_map"),
    *("cam", "gradcam", "relevance", "weight", "attention_weight", "attn_weight"),
)
_ANSWERS = (
    *("prediction", "pred", "predicted", "predicted_answer", "pred_answer", "model_answer"),
    *("model_output", "model_response", "generated_text", "generation", "completion"),
    *("response", "output", "answer", "text"),
)
_MARKS = ("p_correct", "correct", "is_correct")
_EXACT_IN_FLOAT32 = 1 << 24
_wants_boxes = ContextVar("wants_boxes", default=False)


@contextmanager
def taking_boxes() -> Iterator[None]:
    """Within the block, readers take a file's boxes and image ids, and not its maps and question ids."""
    token = _wants_boxes.set(True)
    try:
        yield
    finally:
        _wants_boxes.reset(token)


class Fields(NamedTuple):
    """As the file spells them."""

    id: Any
    array: Any
    answers: dict[str, Any]
    """By our own name for each."""


class Arranged(NamedTuple):
    ids: list[Any]
    values: Any
    """For each id, its array as the container holds it."""
    answers: AnswerColumns | None = None


def _named(fields: Collection[Any], names: Sequence[str]) -> list[Any]:
    """The fields with one of these names or its plural, best first."""
    keys = {header_key(text_of(field)): field for field in fields}
    return [keys[key] for name in map(header_key, names) for key in (name, f"{name}s") if key in keys]


def text_of(value: Any) -> Any:
    """Python 2, HDF5 and NumPy hold text as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def has_named_ids(fields: Collection[Any]) -> bool:
    """Whether these keys are the names of columns or of one record's fields, and not themselves ids."""
    if len(fields) > _MOST_FIELDS or not _named(fields, _QUESTION_IDS + _IMAGE_IDS):
        return False
    return has_array_field(fields) or not any(map(str.isdigit, "".join(map(str, fields))))


def has_question_id(fields: Collection[Any], *, or_id: bool) -> bool:
    return bool(_named(fields, _QUESTION_IDS if or_id else _QUESTION_IDS[:-1]))


def has_array_field(fields: Collection[Any]) -> bool:
    return len(fields) <= _MOST_FIELDS and bool(_named(fields, ("attention", *_MAPS, *_BOXES)))


def find_fields(fields: Collection[Any], *, needs_id: bool = True) -> Fields:
    listed = ", ".join(str(text_of(field))[:30] for field in list(fields)[:8]) or "none"
    if _wants_boxes.get():
        what, name, id_names, arrays = "boxes", "boxes", _IMAGE_IDS, _named(fields, _BOXES)
    else:
        # Maps keyed by image would be scored on whichever questions have those numbers.
        what, name, id_names = "map", "attention", _QUESTION_IDS
        arrays = _named(fields, [name]) or _named(fields, _MAPS)
    if len(arrays) != 1:
        raise AirError(
            f"has {'several fields' if arrays else 'no field'} that may be the {what} among {listed}. "
            f"Name one `{name}`."
        )
    if not (ids := _named(fields, id_names)) and needs_id:
        raise AirError(f"has no ids among {listed}. Name them `{id_names[0]}`.")
    return Fields(ids[0] if needs_id else None, arrays[0], _answer_fields(fields))


def has_only_answer(columns: AnswerColumns) -> bool:
    """Whether accuracy rests on a field named `answer`, which as often holds the right answer."""
    return columns.keys() - {"question_id", "p_correct"} == {"answer"}


def _answer_fields(fields: Collection[Any]) -> dict[str, Any]:
    return {name: found[0] for name in _ANSWERS + _MARKS if (found := _named(fields, [name]))}


def arrange(content: Any, plain: Callable[[Any], Any], rows: Callable[[Any], Any]) -> Arranged:
    """Pair the ids and arrays of a file's content, and load none of the arrays.

    `plain` gives a stored value as Python's own lists, text and numbers.
    `rows` cuts a stacked array into its rows.
    """
    if isinstance(content, list | tuple) and content and isinstance(content[0], Mapping):
        return of_records(None, content, plain)
    if not isinstance(content, Mapping):
        raise AirError("holds no ids. Save a dictionary from id to array, or `question_id` and `attention`.")
    if has_named_ids(content):
        return _of_columns(content, plain, rows)
    if isinstance(next(iter(content.values()), None), Mapping):
        return of_records(list(map(text_of, content)), list(content.values()), plain)
    ids = list(content)
    return Arranged(list(map(text_of, ids)) if bytes in set(map(type, ids)) else ids, list(content.values()))


def _of_columns(
    columns: Mapping[Any, Any], plain: Callable[[Any], Any], rows: Callable[[Any], Any]
) -> Arranged:
    fields = find_fields(columns)
    ids = plain(columns[fields.id])
    if not isinstance(ids, list | tuple):
        return of_records(None, [columns], plain)
    values = rows(columns[fields.array])
    # A column with more axes holds logits.
    flat = {name: key for name, key in fields.answers.items() if len(getattr(columns[key], "shape", ())) < 2}
    answers = {
        name: said for name, key in flat.items() if isinstance(said := plain(columns[key]), list | tuple)
    }
    for key, column in [(fields.array, values), *((flat[name], said) for name, said in answers.items())]:
        if len(column) != len(ids):
            raise AirError(
                f"has {len(ids):,} ids, but {text_of(key)!r} has {len(column):,} rows. "
                "Stack one for each id, along the first axis."
            )
    return _arranged(ids, values, answers)


def of_records(ids: list[Any] | None, records: Sequence[Any], plain: Callable[[Any], Any]) -> Arranged:
    """Where ids are not the records' keys, they are a field of each."""

    def name(row: int) -> str:
        return f"record {row + 1 if ids is None else repr(ids[row])}"

    try:
        fields = find_fields(records[0], needs_id=ids is None)
    except AirError as error:
        raise AirError(f"{name(0)} {error}") from error
    for key in (fields.array, *([fields.id] if ids is None else [])):
        for row, record in enumerate(records):
            if not isinstance(record, Mapping) or key not in record:
                raise AirError(f"{name(row)} has no {text_of(key)!r}. Add it, or drop the record.")
    if ids is not None and not _wants_boxes.get():
        for key in _named(records[0], _QUESTION_IDS[:-1]):
            _require_same_ids(ids, [_cell(plain(record.get(key))) for record in records])
    answers = {
        name: [plain(record.get(key)) for record in records]
        for name, key in _answer_fields(dict.fromkeys(chain.from_iterable(records))).items()
        if prod(getattr(records[0].get(key), "shape", ())) == 1
    }
    own_ids = [plain(record[fields.id]) for record in records] if ids is None else ids
    return _arranged(own_ids, [record[fields.array] for record in records], answers)


def _require_same_ids(keys: list[Any], own_ids: list[Any]) -> None:
    for key, own in zip(keys, own_ids):
        # A number has lost its leading zeros.
        is_same = str(own) == str(key) or (str(key).isdecimal() and own == int(key))
        if own is not None and not is_same:
            raise AirError(f"record {key!r} has the question id {own!r}. Key each by its id, or save a list.")


def _arranged(ids: Sequence[Any], values: Any, answers: Mapping[str, Sequence[Any]]) -> Arranged:
    ids = list(map(_cell, ids))
    for key in ids:
        if isinstance(key, float) and key >= _EXACT_IN_FLOAT32:
            raise AirError(f"the id {key:.0f} is a float, which may have rounded it. Write ids as text.")
    return Arranged(ids, values, answer_columns(ids, answers))


def answer_columns(ids: list[Any], answers: Mapping[str, Sequence[Any]]) -> AnswerColumns | None:
    columns = {name: list(map(_cell, cells)) for name, cells in answers.items()}
    return {"question_id": ids} | columns if columns else None


def _cell(value: Any) -> Any:
    """A batch of one leaves a list around each id and answer."""
    return text_of(value[0] if isinstance(value, list | tuple) and len(value) == 1 else value)
