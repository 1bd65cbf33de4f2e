from tests import tiny
from tunefork.classification import prototypes
from tunefork.training.checkpoint import CHECKPOINT_FILE, load_weights, write_weights


def test_a_checkpoint_in_which_every_layer_trained_still_fits_once_lower_layers_are_frozen(tmp_path, monkeypatch):
    monkeypatch.setattr(prototypes, "TUNED_LAYERS", 0)
    fresh, resumed = (tiny.classifier("modernbert", pad_token_id=0) for _ in range(2))
    prototypes._freeze_lower_layers(fresh, tmp_path)
    assert [layer.mlp.Wi.weight.requires_grad for layer in fresh.model.layers] == [False, True]

    write_weights(tmp_path / CHECKPOINT_FILE, dict(resumed.named_parameters()), {}, {"step": 1})
    prototypes._freeze_lower_layers(resumed, tmp_path)
    load_weights(
        tmp_path / CHECKPOINT_FILE, {name: one for name, one in resumed.named_parameters() if one.requires_grad}
    )
