"""The keys of the tables that a source with replies has."""

REPLIES, WORDS, MENTIONS, OBJECTS = "replies", "words", "mentions", "objects"
WORD_MAPS = "word-maps"
"""Kept only as far as `keep_maps` leaves room."""
VOCABULARY = "vocabulary"
"""The objects that were looked for. The study's own may change while its scores stay."""
