"""Does a vision-language model, or a person, look where the reasoning needs it to?"""

__version__ = "0.1.0"
