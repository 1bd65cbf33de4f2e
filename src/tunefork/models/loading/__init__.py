"""Models, configs and tokenizers from a Hub name, a folder or memory, checked against each other."""
# ruff: noqa: F401 - these are the package's names

from tunefork.models.loading.adapters import adapter_base
from tunefork.models.loading.configs import Kind, language_model_kind, load_config, saved_kind
from tunefork.models.loading.load_errors import quietly
from tunefork.models.loading.model import Loaded, from_config, load, load_as_saved, model_checksum
from tunefork.models.loading.tokenizer_files import load_tokenizer
