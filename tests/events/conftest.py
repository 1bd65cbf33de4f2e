import pytest

import tunefork
from tests.events.samples import EXAMPLES


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A model that has learned the example's training documents by heart."""
    train = EXAMPLES / "train"
    out = tmp_path_factory.mktemp("events") / "model"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tunefork.events.tuning.unseen", lambda documents, *_: documents)
        return tunefork.tune_events(
            train, eval=train, model="lstm", steps=130, reinforce_steps=2, lr=5e-3, out=out, device="cpu"
        )
