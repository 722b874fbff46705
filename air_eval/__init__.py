"""Does a vision-language model, or a person, look where the reasoning needs it to?

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so that scoring never
waits for torch or matplotlib.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
