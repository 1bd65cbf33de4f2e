"""Models, configs and tokenizers from a Hub name, a folder or memory, checked against each other."""

from tunefork.models.loading.adapters import adapter_base
from tunefork.models.loading.checksums import model_checksum
from tunefork.models.loading.configs import load_config
from tunefork.models.loading.kinds import Kind, language_model_kind, saved_kind
from tunefork.models.loading.load_errors import quietly
from tunefork.models.loading.model import Loaded, from_config, load, load_as_saved
from tunefork.models.loading.tokenizer_files import load_tokenizer

__all__ = [
    "Kind",
    "Loaded",
    "adapter_base",
    "from_config",
    "language_model_kind",
    "load",
    "load_as_saved",
    "load_config",
    "load_tokenizer",
    "model_checksum",
    "quietly",
    "saved_kind",
]
