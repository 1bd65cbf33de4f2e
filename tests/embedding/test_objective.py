import pytest
import torch

from tests import tiny
from tests.embedding import folders
from tunefork import nce_loss
from tunefork.embedding import objective
from tunefork.embedding.objective import CachedPass, ContrastiveObjective, Views
from tunefork.models.sentence_encoder import load_sentence_encoder
from tunefork.training.objective import Visit

TEXTS = [row["content"] for row in tiny.ROWS[::4]]


def opened(family="bert"):
    encoder = load_sentence_encoder(folders.encoder(family), tiny.CPU, tiny.word_tokenizer())
    return encoder, encoder.inputs(TEXTS)[0]


def gradients(encoder):
    found = {name: p.grad.clone() for name, p in encoder.module.named_parameters() if p.grad is not None}
    encoder.module.zero_grad()
    return found


@pytest.mark.parametrize("family", ["bert", "ernie"], ids=["packed", "plain"])
def test_cached_gradients_equal_uncached_ones_with_dropout_on(family):
    encoder, inputs = opened(family)
    encoder.module.train()
    found = []
    for held_tokens in (10_000, 70, 0):
        torch.manual_seed(0)
        cached = CachedPass(encoder, inputs * 2, 30, held_tokens)
        held = sum(chunk.vectors.requires_grad for chunk in cached.chunks)
        nce_loss(cached.views).backward()
        cached.backward()
        found.append((held, gradients(encoder)))
        assert not torch.allclose(*cached.views.chunk(2), atol=1e-3)
    assert len(cached.chunks) == found[0][0] > found[1][0] > found[2][0] == 1
    for _, other in found[1:]:
        torch.testing.assert_close(other, found[0][1], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ["2n", "nxn"])
def test_a_step_in_parts_has_the_loss_and_gradients_of_one_padded_batch_in_transformers(kind, monkeypatch):
    monkeypatch.setattr(objective, "SMALLEST_CHUNK", 1)
    monkeypatch.setattr(objective, "ANCHORS_AT_ONCE", 3)
    encoder, inputs = opened()
    batch = tiny.word_tokenizer()(TEXTS, padding=True, return_tensors="pt")
    mask = batch["attention_mask"][..., None]
    means = (encoder.loaded.model(**batch)[0] * mask).sum(1) / mask.sum(1)
    expected = nce_loss(means[:8], 0.2, kind=kind, negatives=means[8:])
    expected.backward()
    wanted = gradients(encoder)

    rows = [Views(inputs[row], inputs[row + 4], (inputs[row + 8],)) for row in range(4)]
    loss = ContrastiveObjective(rows, encoder, kind, 0.2).joint_loss([Visit(row, row) for row in range(4)], 4)
    assert loss.total.item() / loss.count == pytest.approx(expected.item(), rel=1e-5)
    found = {name: gradient / loss.count for name, gradient in gradients(encoder).items()}
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-5)


def test_a_batch_of_copies_of_one_text_has_no_negatives_and_so_no_loss():
    encoder, _ = opened()
    copies = encoder.inputs(["the film", "The  film", "the film"])[0]
    encoder.module.train()
    contrastive = ContrastiveObjective([Views(one, one) for one in copies], encoder, "2n", 0.05)
    assert contrastive.joint_loss([Visit(row, row) for row in range(3)], 1).total == 0
