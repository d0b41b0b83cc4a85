"""Detect when people look at a device next to the camera, without labels, and measure their attention over time.

`fit`, `predict`, `evaluate` and `attention` do what the commands of `gazeprep contact` do. `EyeContactDetector` and
`Timeline` work on arrays, and need no torch. The package needs the `train` extra.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
