# The public names. Each one from `api` is also a command, and `--help` lists them in this order.
# ruff: noqa: I001

from .api.augmentation import augment as augment
from .api.augmentation import demo as demo
from .api.generation import tune_reward as tune_reward
from .api.language_model_tuning import tune_causal as tune_causal
from .api.language_model_tuning import tune_mlm as tune_mlm
from .api.classification import tune_classifier as tune_classifier
from .api.embedding import tune_contrastive as tune_contrastive
from .api.events import tune_events as tune_events
from .api.generation import generate as generate
from .api.classification import classify as classify
from .api.classification import evaluate_classifier as evaluate_classifier
from .api.language_modeling import score as score
from .api.language_modeling import compare as compare
from .api.language_modeling import fill as fill
from .api.embedding import embed as embed
from .api.events import extract as extract
from .api.language_modeling import evaluate_pairs as evaluate_pairs
from .api.embedding import evaluate_similarity as evaluate_similarity
from .api.embedding import evaluate_retrieval as evaluate_retrieval
from .api.events import evaluate_events as evaluate_events
from .api.exporting import export as export
from .api.data import peek as peek
from .api.data import convert as convert
from .api.diagnosis import inspect as inspect
from .api.diagnosis import doctor as doctor
from .api.diagnosis import trace as trace
from .api.diagnosis import devices as devices

from .data.reading import read_batches as read_batches
from .data.tfrecord.dataset import RecordDataset as RecordDataset
from .data.writing import write_rows as write_rows
from .diagnosis.gradients.tracer import trace_gradients as trace_gradients
from .embedding.loss import nce_loss as nce_loss
from .models.recurrent import BiRNN as BiRNN
from .runtime.devices import device as device
from .runtime.errors import TuneforkError as TuneforkError
from .training.policy_gradient import policy_gradient_loss as policy_gradient_loss

__version__: str
