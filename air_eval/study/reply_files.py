"""The keys of the tables that a source with replies has."""

REPLIES, WORDS, MENTIONS, OBJECTS = "replies", "words", "mentions", "objects"
VOCABULARY = "vocabulary"
"""The objects that were looked for. The study's own may change while its scores stay."""
