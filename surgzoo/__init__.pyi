from .checkpoint.transfer import pull as pull
from .data import check_data as check_data
from .data import clear_cache as clear_cache
from .errors import SurgzooError as SurgzooError
from .evaluation import Metrics as Metrics
from .evaluation import compare as compare
from .evaluation import compute_metrics as compute_metrics
from .evaluation import evaluate as evaluate
from .extraction import extract_frames as extract_frames
from .hub.search import search as search
from .inference.benchmark import bench as bench
from .inference.gradcam import explain as explain
from .inference.onnx_export import export as export
from .inference.predict import predict as predict
from .inference.predictor import Predictor as Predictor
from .inference.stream import stream as stream
from .model import Model as Model
from .model import create as create
from .model import create_block as create_block
from .model import create_loss as create_loss
from .model import import_checkpoint as import_checkpoint
from .model import info as info
from .model import list_models as list_models
from .model import list_weights as list_weights
from .model import load as load
from .model import push as push
from .registry import list_plugins as list_plugins
from .registry import register as register
from .releases import release as release
from .scaffolding import new_plugin as new_plugin
from .studies import study as study
from .testing import check_plugin as check_plugin
from .training import load_dataset as load_dataset
from .training import train as train

__version__: str
__all__: list[str]
