"""From a record as a file or a program holds it to a checked `Question`."""

import json
import os
import posixpath
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from air_eval.errors import AirError
from air_eval.formats.cells import is_null
from air_eval.steps.question import Question

_SIMPLE = frozenset((str, int, bool))
_NUMBERS = frozenset((int, float))


def plain(record: Any) -> dict[str, Any]:
    """A record of built-in types, without the nulls that a table has for what a row lacks."""
    if isinstance(record, str):
        try:
            record = json.loads(record, object_pairs_hook=_object)
        except json.JSONDecodeError as error:
            raise AirError(f"it is not JSON ({error.msg}, at column {error.colno}).") from error
    else:
        record = _plain(record)
    if not isinstance(record, dict):
        raise AirError("a question must be an object, with `question_id`, `image`, and `steps` or `regions`.")
    return record


def _object(pairs: Collection[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise AirError(f"`{next(key for key in keys if keys.count(key) > 1)}` is given twice. Keep one.")
    return {key: value for key, value in pairs if type(value) in _SIMPLE or not is_null(value)}


def _plain(value: Any) -> Any:
    if type(value) in _SIMPLE:
        return value
    if isinstance(value, list | tuple):
        return list(value) if set(map(type, value)) <= _NUMBERS else list(map(_plain, value))
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return {key: own if key == "mask" else _plain(own) for key, own in _object(value.items()).items()}
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return _plain(value.tolist()) if hasattr(value, "tolist") else value


def question_id_of(fields: Mapping[str, Any]) -> str:
    given = fields.get("question_id")
    is_number = type(given) in _NUMBERS and float(given).is_integer()  # type: ignore[arg-type]
    if not (is_number or (isinstance(given, str) and given.strip())):
        raise AirError(
            f"it needs a `question_id`, as text. Its fields are {', '.join(map(str, fields))[:200]}."
        )
    return _text(given)


def as_question(fields: Mapping[str, Any]) -> Question:
    mended: dict[str, Any] = {"question_id": question_id_of(fields)}
    mended |= {name: _text(fields[name]) for name in ("image", "image_id") if name in fields}
    if isinstance(image := mended.get("image"), dict):
        mended["image"] = image.get("path")  # As Hugging Face's data sets store one.
    if (answer := fields.get("answer")) is not None:
        given = answer if isinstance(answer, list) else [answer]
        answers = [text for one in given if not is_null(one) for text in _spellings(one)]
        mended["answer"] = answers if len(answers) > 1 else next(iter(answers), None)
    if isinstance(tags := fields.get("tags"), dict):
        mended["tags"] = {name: _text(value) for name, value in tags.items() if value != ""}
    try:
        question = msgspec.convert({**fields, **mended}, Question, strict=False)
    except msgspec.ValidationError as error:
        raise AirError(f"{str(error).replace('`$.', '`')}.") from error
    steps = [(s.operation, s.words, s.attribute, s.category, s.no_region) for s in question.steps or ()]
    try:
        msgspec.json.encode(
            [
                question.question_id,
                question.image,
                question.image_id,
                question.question,
                question.answer,
                question.tags,
                steps,
            ]
        )
    except UnicodeEncodeError as error:
        raise AirError(f"{error.object!r:.60} holds half of a character. Write that text again.") from error
    if not question.image:
        raise AirError("its `image` is empty. Give the photo's name.")
    question.image = posixpath.normpath(question.image.replace("\\", "/"))
    return question


def _spellings(answer: Any) -> list[Any]:
    return [_text(answer), str(answer).lower()] if isinstance(answer, bool) else [_text(answer)]


def _text(value: Any) -> Any:
    """Numbers and flags as people write them."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    return value.strip() if isinstance(value, str) else value
