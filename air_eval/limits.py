"""Sizes far above real use. Past them input is refused at once, before it costs time or memory."""

MAX_CELLS = 4096 * 4096
"""Cells in one map."""
MAX_FRAMES = 1024
"""Glimpses, time bins or layers for one question."""
MAX_PROPOSALS = 4096
"""Boxes on one image."""
MAX_IMAGE_SIDE = 32_767
"""Pixels along one side of a scene, so that a coordinate fits 16 bits."""
MAX_STEPS = 100
"""Operations in one program."""
MAX_NAME_BYTES = 80
"""A source's name in UTF-8; percent-encoded, it must still fit a file name."""
