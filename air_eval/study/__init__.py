"""The study folder, and the verbs that join the parts."""
