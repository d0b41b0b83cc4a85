# The public names. `__init__.py` reads this list and imports each on first use.
from .clusters import NoContactCluster as NoContactCluster
from .detector import EyeContactDetector as EyeContactDetector
from .evaluation import evaluate as evaluate
from .fitting import fit as fit
from .glances import Timeline as Timeline
from .plane import origin_from_box as origin_from_box
from .plane import plane_points as plane_points
from .predictions import predict as predict
from .settings import GlanceRule as GlanceRule
from .settings import Settings as Settings
from .timelines import attention as attention
