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
"""Steps of one question."""
MAX_OPERATIONS = 100
"""Names of operations in one study."""
MAX_FILE_BYTES = 2 << 30
"""A file that is held in memory whole, once unpacked."""
MAX_TABLE_BYTES = 1 << 30
"""The same for a table, whose cells take several times as much."""
MAX_ROWS = 20_000_000
"""Rows of a table, or lines of a text file."""
MAX_RECORD_BYTES = 64 << 20
"""One line or record of a file that is streamed."""
MAX_NAME_BYTES = 80
"""A source's name in UTF-8; percent-encoded, it must still fit a file name."""
