"""The pictures that the explorer holds of some questions: photos, regions, maps and replies."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from air_eval.attention.shapes import Shapes
from air_eval.reporting.outlines import mask_outlines
from air_eval.reporting.overlay import TINY_PHOTO, Size
from air_eval.reporting.packing import Stream
from air_eval.reporting.single_file import data_url, jpeg_url
from air_eval.reporting.views import ReplyView

MOST_BYTES = 12_000_000
_LEAST_CELLS = 500
"""What a smaller map counts as, since it takes as long."""
MOST_EDGES = 1500
"""Of one step's masks."""
_OUTLINE_SIDE = 640


@dataclass
class SourcePictures:
    """What a source has of one question."""

    maps: dict[str, np.ndarray] = field(default_factory=dict)
    """Levels, by `whole`, `frame N`, `word N`, `step N` (a step's own) or `whole N` (the oracle's)."""
    step_words: Sequence[str] = ()
    """For each step, the words whose map it has."""
    reply: ReplyView | None = None
    spans: Sequence[Sequence[int]] = ()
    """Where in the reply the words that have a map start and end."""
    word_scores: Sequence[Sequence[float]] = ()
    """Each of those maps' hundredths of AiR-E on each step."""


class Gallery:
    def __init__(self, most_cells: int) -> None:
        """The cells of all maps bound the time to draw them, and the browser's memory."""
        self._most_cells = most_cells
        self.questions: list[int] = []
        self.photos: dict[str, tuple[str, bool]] = {}
        self._records, self._levels = Stream(), Stream()
        self._starts: dict[bytes, int] = {}
        self._cells = self._photo_bytes = 0
        self._records.add(b"[")

    @property
    def fullness(self) -> float:
        """1 or more when it has reached a bound."""
        size = self._photo_bytes + self._records.page_bytes + self._levels.page_bytes
        return max(size / MOST_BYTES, self._cells / self._most_cells)

    def add_photo(self, image_id: str, photo: Image.Image) -> None:
        """A tiny one keeps its pixels, and is enlarged without smoothing."""
        if is_tiny := max(photo.size) <= TINY_PHOTO:
            photo.save(buffer := io.BytesIO(), "PNG")
            url = data_url(buffer.getvalue(), "image/png")
        else:
            url = jpeg_url(photo, 65)
        self.photos[image_id] = url, is_tiny
        self._photo_bytes += len(url)

    def add(
        self, question: int, size: Size, regions: Sequence[Shapes], sources: Mapping[str, SourcePictures]
    ) -> None:
        record = {
            "size": size,
            "regions": [_regions_record(shapes, size) for shapes in regions],
            "sources": [self._source_record(name, own) for name, own in sources.items()],
        }
        self._records.add(b"," * bool(self.questions) + msgspec.json.encode((question, record)))
        self.questions.append(question)

    def finish(self) -> dict[str, Any]:
        self._records.add(b"]")
        return {
            "pictures": self._records.finish("json"),
            "levels": self._levels.finish("bytes"),
            "photos": list(self.photos.items()),
        }

    def _source_record(self, name: str, own: SourcePictures) -> dict[str, Any]:
        record: dict[str, Any] = {"name": name, "stepWords": own.step_words}
        record["maps"] = {key: self._place(levels) for key, levels in own.maps.items()}
        if own.reply:
            record |= {"reply": own.reply.pieces, "isCutOff": bool(own.reply.is_cut_off)}
            record |= {"spans": own.spans, "wordScores": own.word_scores}
        return record

    def _place(self, levels: np.ndarray) -> tuple[int, ...]:
        """Where a map starts among all levels, and its rows and columns. Equal maps are held once."""
        if (content := levels.tobytes()) not in self._starts:
            self._starts[content] = self._levels.length
            self._levels.add(content)
        self._cells += max(len(content), _LEAST_CELLS)
        return self._starts[content], *levels.shape


def _regions_record(shapes: Shapes, size: Size) -> dict[str, Any]:
    cell, lines = mask_outlines(shapes, max(max(size) // _OUTLINE_SIDE, 1), MOST_EDGES)
    return {
        "boxes": shapes.bounds[~shapes.is_mask].tolist(),
        "outline": "".join(map(_svg_line, lines)),
        "cell": cell,
    }


def _svg_line(line: np.ndarray) -> str:
    moves = (f"v{y}" if y else f"h{x}" for x, y in np.diff(line, axis=0).tolist())
    return f"M{line[0, 0]} {line[0, 1]}{''.join(moves)}"
