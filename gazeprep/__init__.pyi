# The public names. `__init__.py` reads this list and imports each on first use.
from . import contact as contact
from .datasets.check import check as check
from .detect.packs import fetch as fetch
from .errors import GazeprepError as GazeprepError
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.results import fold_table as fold_table
from .evaluation.score import score as score
from .experiments.experiment import experiment as experiment
from .exports.export import export as export
from .geometry import crop_rotation as crop_rotation
from .geometry import point_of_gaze as point_of_gaze
from .loading.dataset import GazeDataset as GazeDataset
from .loading.groups import Clips as Clips
from .loading.groups import MultiView as MultiView
from .loading.jitter import JitteredCrops as JitteredCrops
from .loading.loader import Loader as Loader
from .loading.sampler import ShardSampler as ShardSampler
from .pipeline.build import build as build
from .pipeline.convert import convert as convert
from .prediction.predict import predict as predict
from .reporting.demo import demo as demo
from .reporting.page import report as report
from .sharing.diff import diff as diff
from .sharing.pack import pack as pack
from .sharing.pull import pull as pull
from .store.card import info as info
from .store.folds import folds as folds
from .store.listing import list_stores as list_stores
from .store.reader import Store as Store
from .store.reader import open_store as open_store
from .store.verify import verify as verify
from .synth.release import synthesize as synthesize
from .training.train import train as train

__version__: str
