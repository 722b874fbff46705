"""How features are extracted from photos."""

from dataclasses import dataclass

from air_eval.errors import AirError

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
_STRIDE = 32


@dataclass(frozen=True)
class Extractor:
    resnet: str = "microsoft/resnet-50"
    """A name on the Hugging Face hub, or a folder."""
    layer: str = "layer4"
    size: int = 224
    """Photos are stretched to size × size pixels."""
    proposals: int | None = None
    """How many boxes to keep for each photo. None makes a grid."""
    detector: str = DEFAULT_DETECTOR

    def __post_init__(self) -> None:
        # At other sizes the last row and column of cells would hang over the photo's edge.
        if self.size < _STRIDE or self.size % _STRIDE:
            raise AirError(f"The size must be a multiple of {_STRIDE}, such as 224 or 448, not {self.size}.")
        if self.proposals is not None and self.proposals < 1:
            raise AirError(f"The number of proposals must be at least 1, not {self.proposals}.")
        if self.proposals is None and self.detector != DEFAULT_DETECTOR:
            raise AirError("A grid needs no detector. Ask for its boxes with `Extractor(proposals=36)`.")

    def describe(self) -> dict[str, str]:
        settings = {"resnet": self.resnet, "layer": self.layer, "size": str(self.size)}
        return settings | ({"detector": self.detector} if self.proposals else {})
