import dataclasses
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from tests import tiny
from tests.events import loops
from tests.events.samples import EXAMPLES, document, extractor_for
from tunefork.events.actions import annotate, lower_actions, triggers_of, upper_actions
from tunefork.events.corpus import read_corpus
from tunefork.events.phases import AlikeSchedule
from tunefork.events.pretraining import Pretraining, disagreement
from tunefork.events.reinforcement import Reinforcement
from tunefork.events.schema import class_weights
from tunefork.events.scoring import Scorer
from tunefork.events.storage import load_extractor
from tunefork.runtime.errors import TuneforkError
from tunefork.training.loop import Schedule, train
from tunefork.training.objective import Visit

DOCUMENTS = read_corpus(EXAMPLES / "train")
VISITS = [Visit(row, serial) for serial, row in enumerate([5, 0, 1, 7, 3])]


def assert_same(policy, batched, looped):
    torch.testing.assert_close(batched, looped, rtol=1e-4, atol=1e-4)
    ours, theirs = tiny.gradients(policy, batched), tiny.gradients(policy, looped)
    assert all(ours[name].any() for name in ("upper.weight", "lower.of_pair.weight", "embedder.lexicon.weight"))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("model", "members"), [("lstm", 1), ("gru", 2), ("bert", 3), ("albert", 1)])
def test_the_batched_pretraining_loss_equals_the_loops(model, members):
    extractor, rows = extractor_for(DOCUMENTS, model, members)
    objective, looped = Pretraining(extractor, rows), 0
    for visit, triggers in zip(VISITS, objective.batch(VISITS)[2], strict=True):
        parts = extractor, rows[visit.row], triggers
        looped += loops.pretraining_loss(
            loops.logits_alone(*parts), loops.gold_of(*parts), extractor.schema.tags.classes
        )
    assert_same(extractor.policy, objective.loss(VISITS, 1).total, looped)


def test_disagreement_is_the_divergence_between_two_passes_with_dropout():
    extractor, rows = extractor_for(DOCUMENTS, "bert", 2)
    objective = Pretraining(extractor, rows)
    assert disagreement(*objective.batch(VISITS, 2)[:2]).item() == pytest.approx(0, abs=1e-5)
    extractor.policy.train()
    logits, gold, _ = objective.batch(VISITS, 2)
    expected = 0
    for weight, both in ((1, logits.triggers), (0.6, logits.arguments.tags)):
        one, other = (Categorical(logits=half) for half in both.chunk(2, dim=1))
        expected += weight * (kl_divergence(one, other) + kl_divergence(other, one)).sum(1).mean().item() / 2
    assert disagreement(logits, gold).item() == pytest.approx(expected, rel=1e-4) and expected > 0.1


def test_a_held_out_sentence_gives_the_first_member_and_the_tagger_no_gradient():
    extractor, rows = extractor_for([document("[P a] {Up rose}", "T2 Theme:T1", more="M1\tNegation E1\n")], "bert", 2)
    extractor.encoder.model.requires_grad_(False)
    extractor.policy.train()
    assert extractor.design.consistency
    Pretraining(extractor, [], rows).loss([Visit(0, 0)], 1).total.backward()
    moved = {name for name, one in extractor.policy.named_parameters() if one.grad is not None and one.grad.any()}
    assert all(name.startswith("others.0.") for name in moved) and "others.0.lower.modifiers.weight" in moved


def test_the_lower_policy_also_learns_from_the_two_false_triggers_that_tempt_most():
    extractor, (row,) = extractor_for([document("a b [P c] {Up d} e", "T2 Theme:T1")])
    chances = np.array([0.9, 0.3, 0.5, 0.05, 0.01, 0.2, 0.9])  # the first and last are the start and end tokens
    found = Pretraining(extractor, [row])._triggers(row, np.stack([1 - chances, chances], axis=1))
    assert [trigger.word for trigger in found] == [4, 2, 1]


@pytest.fixture
def game(trained):
    """The trained model, made unsure so that its samples differ."""
    extractor = load_extractor(Path(trained.out), tiny.CPU)
    with torch.no_grad():
        for layer in (extractor.policy.upper, extractor.policy.lower.of_pair):
            layer.weight *= 0.35
    return Reinforcement(extractor, annotate(DOCUMENTS), [Scorer(one) for one in DOCUMENTS], samples=4, seed=0)


def test_the_batched_reinforcement_loss_equals_the_loops(game):
    (batched, played), looped = game.play(VISITS), 0
    for visit, episodes in zip(VISITS, played, strict=True):
        logits = loops.logits_alone(game.extractor, game.rows[visit.row], episodes.triggers)
        looped += loops.reinforcement_loss(logits, episodes, game.schema.tags.classes)
    assert not all(episodes.picked.all() for episodes in played)
    assert_same(game.extractor.policy, batched, looped)


def test_the_policy_gradient_alone_raises_the_reward(game, tmp_path, monkeypatch):
    @torch.no_grad()
    def reward():
        played = game.play([Visit(serial % len(game), 10**6 + serial) for serial in range(3 * len(game))])[1]
        return np.mean([episodes.rewards for episodes in played])

    monkeypatch.setattr("tunefork.events.reinforcement.SUPERVISED_WEIGHT", 0)
    before = reward()
    train(game, game.extractor.policy, Schedule(12, 5e-4, 12), tmp_path, "reinforcement")
    assert reward() > before + 0.05


def test_a_right_event_earns_one_and_every_event_has_a_cost(game):
    row = next(row for row in game.rows if row.sentence.words[1:5] == ["IL", "-", "2", "induces"])
    right = upper_actions(row, game.schema)
    triggers = triggers_of(right, game.schema)
    assert [trigger.type for trigger in triggers] == ["Positive_regulation", "Phosphorylation"]
    labels = np.stack([right, right, right, 0 * right])
    labels[2, triggers[1].word] = 0  # the regulation then has nothing to regulate
    labels[1, triggers[0].word] = 0
    tags = np.tile(np.concatenate([lower_actions(row, trigger, game.schema) for trigger in triggers]), (4, 1))
    episodes = game._episodes(row, labels, triggers, tags)
    assert episodes.rewards.tolist() == pytest.approx([2 - 0.6, 1 - 0.3, 0, 0])
    assert episodes.picked.tolist() == [[True, True], [False, True], [True, False], [False, False]]
    all_wrong = game._episodes(dataclasses.replace(row, events=[]), labels, triggers, tags)
    assert all_wrong.rewards.tolist() == pytest.approx([-0.6, -0.3, 0, 0])


def test_samples_follow_the_policys_chances(game):
    game.samples, chances = 4000, torch.tensor([[0.7, 0.0, 0.3], [0.1, 0.5, 0.4]])
    drawn = game._sample(chances, [2], [np.random.default_rng(0)])[0]
    np.testing.assert_allclose(np.eye(3)[drawn].mean(0), chances, atol=0.03)


@pytest.mark.parametrize("model", ["lstm", "gru", "bert"])
@pytest.mark.parametrize("marked", ["{Growth Growth}", "Nothing", "[Cell Cells] were washed."])
def test_a_sentence_of_one_token_or_without_a_trigger_trains_with_dropout(model, marked):
    documents = [document(marked, *["T1"] * ("{" in marked)), document("Some {Growth growth}", "T1")]
    extractor, rows = extractor_for(documents, model)
    extractor.policy.train()
    scorers = [Scorer(one) for one in documents]
    for objective in (Pretraining(extractor, rows), Reinforcement(extractor, rows, scorers, 2, 0)):
        gradients = tiny.gradients(extractor.policy, objective.loss([Visit(0, 0)], 1).total)
        assert "upper.weight" in gradients and all(gradient.isfinite().all() for gradient in gradients.values())


def test_changed_weights_reach_the_loss():
    extractor, rows = extractor_for(DOCUMENTS)
    losses = []
    for changes in ("O=0", None, {"O": 0.6}):
        extractor.tag_weights = class_weights(changes)
        losses.append(Pretraining(extractor, rows).loss(VISITS, 1).total.item())
    assert losses[1] > losses[0] + 1
    assert losses[2] - losses[1] == pytest.approx(losses[1] - losses[0], rel=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [("Tri_b=1", "unknown tag class"), ("O=-1", "weight of O"), ("O=nan", "weight of O"), ("O", "weight of O")],
)
def test_bad_weights_are_refused(changes, message):
    with pytest.raises(TuneforkError, match=message):
        class_weights(changes)


def test_steps_share_out_the_usual_visits_by_length():
    lengths = tuple(np.random.default_rng(0).permutation(50).tolist())
    plain, alike = Schedule(15, 1.0, 4), AlikeSchedule(15, 1.0, 4, lengths=lengths)
    usual, sorted_out = ([schedule.visits(step, 50) for step in range(1, 16)] for schedule in (plain, alike))
    assert Counter(v for step in usual for v in step) == Counter(v for step in sorted_out for v in step)
    spreads = [sum(np.ptp([lengths[v.row] for v in step]) for step in steps) for steps in (usual, sorted_out)]
    assert spreads[1] < spreads[0] / 2
