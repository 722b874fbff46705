"""The words of a question or a reply, and the steps that they name."""
