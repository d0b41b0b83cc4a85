"""Eye contact with what lies next to the camera, learnt without labels, and attention over time.

Names are imported on first use, and only running a gaze model imports torch. See docs/eye-contact.md.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
