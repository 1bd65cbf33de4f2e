import numpy as np
import pytest
import torch

from tunefork import TuneforkError, nce_loss
from tunefork.embedding.loss import Contrast

VIEWS = np.random.default_rng(0).normal(size=(8, 5))  # four pairs


def written_out(views, anchor, twin, choices, temperature):
    def weight(other):
        cosine = views[anchor] @ views[other] / np.linalg.norm(views[anchor]) / np.linalg.norm(views[other])
        return np.exp(cosine / temperature)

    return -np.log(weight(twin) / sum(map(weight, choices)))


def test_the_default_is_the_formula_over_2n_views_at_a_temperature_of_005():
    expected = np.mean([written_out(VIEWS, i, (i + 4) % 8, set(range(8)) - {i}, 0.05) for i in range(8)])
    assert nce_loss(torch.tensor(VIEWS)).item() == pytest.approx(expected, rel=1e-12)


def test_the_n_by_n_loss_has_only_first_views_pick_among_second_ones():
    expected = np.mean([written_out(VIEWS, i, i + 4, range(4, 8), 0.3) for i in range(4)])
    assert nce_loss(torch.tensor(VIEWS), 0.3, kind="nxn").item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("kind", "anchors", "first"), [("2n", 6, 0), ("nxn", 3, 3)])
def test_hard_negatives_are_choices_for_every_anchor_and_no_anchors_themselves(kind, anchors, first):
    expected = np.mean([written_out(VIEWS, i, (i + 3) % 6, set(range(first, 8)) - {i}, 0.05) for i in range(anchors)])
    views = torch.tensor(VIEWS)
    assert nce_loss(views[:6], kind=kind, negatives=views[6:]).item() == pytest.approx(expected, rel=1e-12)


def test_a_pair_that_shares_a_text_with_the_anchors_gives_no_negatives():
    texts = torch.tensor([0, 0, 1, 2, 3, 4, 2, 3])  # the pairs (0, 3), (0, 4), (1, 2), (2, 3); query 0 has two answers
    choices = {0: {4, 2, 6}, 1: {5, 2, 6, 3, 7}, 6: {2, 0, 4, 1, 5}}
    losses, _ = Contrast(4, texts, "2n", 0.1).losses(torch.tensor(VIEWS), range(8))
    for anchor, among in choices.items():
        assert losses[anchor].item() == pytest.approx(written_out(VIEWS, anchor, (anchor + 4) % 8, among, 0.1))


def test_the_gradient_is_that_of_finite_differences():
    assert torch.autograd.gradcheck(lambda views: nce_loss(views, 0.5), torch.tensor(VIEWS, requires_grad=True))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_views_under_autocast_lose_nothing_more_and_have_finite_gradients(dtype):
    views = torch.tensor(VIEWS).to(dtype).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        loss = nce_loss(views, 0.001)
    loss.backward()
    assert loss.item() == pytest.approx(nce_loss(views.double(), 0.001).item(), rel=1e-5)
    assert views.grad.isfinite().all()


@pytest.mark.parametrize(
    ("views", "options", "message"),
    [
        (torch.ones(3, 4), {}, r"shape \(3, 4\)"),
        (torch.ones(2, 2, 4), {}, "2N, dimension"),
        (VIEWS, {}, "takes PyTorch tensors, and was given a ndarray"),
        ([torch.ones(2, 4), torch.ones(2, 4)], {}, r"nce_loss\(torch.cat\(\[a, b\]\)"),
        (torch.ones(4, 4), {"temperature": 0}, "above 0"),
        (torch.ones(4, 4), {"kind": "n"}, "nxn"),
        (torch.ones(4, 4), {"negatives": torch.ones(2, 3)}, "any, 4"),
    ],
)
def test_a_wrong_call_is_explained(views, options, message):
    with pytest.raises(TuneforkError, match=message):
        nce_loss(views, **options)


@pytest.mark.parametrize("second", [torch.ones(4, 8), torch.ones(3, 8), torch.arange(4), VIEWS, [0, 1, 0, 1]])
def test_a_second_batch_in_the_place_of_the_temperature_gets_the_right_call(second):
    with pytest.raises(TuneforkError, match=r"(?s)temperature second.*nce_loss\(torch.cat\(\[a, b\]\)"):
        nce_loss(torch.ones(len(second), 8), second)


def test_the_temperature_may_be_learned():
    views, temperature = torch.tensor(VIEWS), torch.tensor(0.5, requires_grad=True)
    nce_loss(views, temperature).backward()
    slope = (nce_loss(views, 0.501) - nce_loss(views, 0.499)) / 0.002
    assert temperature.grad.item() == pytest.approx(slope.item(), rel=1e-2)


@pytest.mark.parametrize(("more", "named"), [((0.1,), {}), ((), {"temperature": 0.1})])
def test_two_views_and_a_temperature_are_shown_the_right_call(more, named):
    with pytest.raises(TuneforkError, match=r"torch\.cat"):
        nce_loss(torch.ones(4, 3), torch.ones(4, 3), *more, **named)
