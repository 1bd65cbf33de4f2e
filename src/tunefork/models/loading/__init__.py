"""Models, configs and tokenizers from a Hub name, a folder or memory, checked against each other."""

from tunefork.models.loading.adapters import adapter_base as adapter_base
from tunefork.models.loading.checksums import model_checksum as model_checksum
from tunefork.models.loading.configs import load_config as load_config
from tunefork.models.loading.kinds import Kind as Kind
from tunefork.models.loading.kinds import language_model_kind as language_model_kind
from tunefork.models.loading.kinds import saved_kind as saved_kind
from tunefork.models.loading.load_errors import quietly as quietly
from tunefork.models.loading.model import Loaded as Loaded
from tunefork.models.loading.model import from_config as from_config
from tunefork.models.loading.model import load as load
from tunefork.models.loading.model import load_as_saved as load_as_saved
from tunefork.models.loading.tokenizer_files import load_tokenizer as load_tokenizer
