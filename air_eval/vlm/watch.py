"""One question about one picture, with a map for each word of the question and of the reply."""

from dataclasses import dataclass

import numpy as np
from PIL.Image import Image

from air_eval.errors import AirError
from air_eval.text.passage import Passage
from air_eval.text.words import word_spans
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.methods import DEFAULT_METHOD, Method, find_method
from air_eval.vlm.passages import as_passage, placing
from air_eval.vlm.replies import most_tokens


@dataclass(frozen=True)
class Watched:
    question: Passage | None
    reply: Passage
    whole: np.ndarray
    """(H, W): the question's map as `attend` makes it or, with no question, the description's."""
    answer: str | None


def watch(
    adapter: Adapter,
    picture: Image,
    question: str | None,
    *,
    method: str = DEFAULT_METHOD,
    max_tokens: int | None = None,
) -> Watched:
    """With no question, the model describes the picture."""
    if not isinstance(adapter, Decoder):
        return _watch_question(adapter, picture, question, find_method(method))
    chosen, most = find_method(method, for_replies=True), most_tokens(max_tokens)
    adapter.check_method(chosen)
    if question is None:
        adapter = adapter.for_writing("")
    image, spans = adapter.encode(picture), word_spans(question or "")
    (writing,) = adapter.write(
        image, [question or adapter.caption_request], chosen, most, [list(spans[:, None])]
    )
    place, to_photo = placing(adapter, image, chosen), image.layout.to_photo
    reply = as_passage(writing, adapter.tokenizer, place)
    if question is None:
        return Watched(None, reply, to_photo(writing.rows.mean(axis=0)), None)
    asked = Passage(question, spans, place([question[start:end] for start, end in spans], writing.parts))
    return Watched(asked, reply, to_photo(writing.question), adapter.conclusion(writing).answer)


def _watch_question(adapter: Adapter, picture: Image, question: str | None, method: Method) -> Watched:
    """For a model that answers from the question's states, and does not look again while it writes."""
    if question is None:
        raise AirError("This model only answers questions, and cannot describe a photo. Ask it a question.")
    spans = word_spans(question)
    (reading,) = adapter.read(
        adapter.encode(picture),
        [question],
        [None],
        method.extras,
        parts=[list(spans[:, None])],
        keep=method.of_all_layers,
    )
    whole = method.maps(reading)[0]
    text = reading.answer or adapter.tokenizer.decode(reading.tokens, skip_special_tokens=True)
    words = word_spans(text)
    reply = Passage(text, words, np.tile(whole, (len(words), 1, 1)), is_cut_off=reading.answer is None)
    return Watched(
        Passage(question, spans, reading.layout.to_photo(reading.parts)), reply, whole, reading.answer
    )
