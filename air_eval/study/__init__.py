"""The study's folder: opening, reading, committing and migrating it."""
