from tests.training.conftest import models  # noqa: F401
