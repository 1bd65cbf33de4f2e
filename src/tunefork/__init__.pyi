# The public names. Each one from `api` is also a command, and `--help` lists them in this order.
# ruff: noqa: I001

from .api.augment import augment as augment
from .api.demo import demo as demo
from .api.tune_reward import tune_reward as tune_reward
from .api.tune_causal import tune_causal as tune_causal
from .api.tune_mlm import tune_mlm as tune_mlm
from .api.tune_classifier import tune_classifier as tune_classifier
from .api.tune_contrastive import tune_contrastive as tune_contrastive
from .api.tune_events import tune_events as tune_events
from .api.generate import generate as generate
from .api.classify import classify as classify
from .api.evaluate_classifier import evaluate_classifier as evaluate_classifier
from .api.score import score as score
from .api.compare import compare as compare
from .api.fill import fill as fill
from .api.embed import embed as embed
from .api.extract import extract as extract
from .api.evaluate_pairs import evaluate_pairs as evaluate_pairs
from .api.evaluate_similarity import evaluate_similarity as evaluate_similarity
from .api.evaluate_retrieval import evaluate_retrieval as evaluate_retrieval
from .api.evaluate_events import evaluate_events as evaluate_events
from .api.peek import peek as peek
from .api.convert import convert as convert
from .api.inspect import inspect as inspect
from .api.doctor import doctor as doctor
from .api.trace import trace as trace
from .api.devices import devices as devices

from .data.reading import read_batches as read_batches
from .data.tfrecord.dataset import RecordDataset as RecordDataset
from .data.writing import write_rows as write_rows
from .diagnosis.gradients.block import trace_gradients as trace_gradients
from .embedding.loss import nce_loss as nce_loss
from .models.recurrent import BiRNN as BiRNN
from .runtime.devices import device as device
from .runtime.errors import TuneforkError as TuneforkError
from .training.policy_gradient import policy_gradient_loss as policy_gradient_loss

__version__: str
