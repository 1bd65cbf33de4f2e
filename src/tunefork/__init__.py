"""Tune, measure and debug small language models on the machine you have.

`__init__.pyi` lists the whole public API. Each name is imported on first use, so `import tunefork` is instant.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
