"""The batched event loss beside the same loss in loops over sentences, triggers and tokens."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.parts import event_corpus
from benchmarks.results import Row
from benchmarks.timing import timed
from tests.events import loops
from tests.events.samples import extractor_for
from tunefork.events.corpus import read_corpus
from tunefork.events.policy import Arguments, Logits, mean_chances
from tunefork.events.pretraining import Pretraining, negative_logprob
from tunefork.events.reinforcement import Reinforcement, estimate
from tunefork.events.scoring import Scorer
from tunefork.training.loop import Schedule, train
from tunefork.training.objective import Visit

TARGET = 20


def compare(work, batched, looped, target=None) -> Row:
    """Each gives a loss; its backward pass is timed with it."""
    torch.testing.assert_close(batched(), looped(), rtol=1e-3, atol=1e-3)
    rounds = [[timed(lambda job=job: job().backward()).seconds for job in (looped, batched)] for _ in range(3)]
    return Row(work, "loops", *map(statistics.median, zip(*rounds, strict=True)), target=target)


def leaf(logits):
    return logits.detach().requires_grad_()


def losses(precision: str, tiny: bool) -> list[Row]:
    """One default step: 12 sentences of MLEE, with the BiRNN encoder, once that samples triggers in a usual number."""
    documents = read_corpus(event_corpus("mlee", "train"))[: 3 if tiny else None]
    extractor, rows = extractor_for(documents, modifiers=[])  # the loops have no term for them
    classes = extractor.schema.tags.classes
    visits = [
        Visit(int(row), n) for n, row in enumerate(np.random.default_rng(0).permutation(len(rows))[: 2 if tiny else 12])
    ]

    def alone(triggers):
        parts = [(extractor, rows[visit.row], found) for visit, found in zip(visits, triggers, strict=True)]
        return [loops.logits_alone(*one) for one in parts], [loops.gold_of(*one) for one in parts]

    def leaves(logits):
        return [(leaf(upper), leaf(tagger), list(map(leaf, lower))) for upper, tagger, lower in logits]

    objective = Pretraining(extractor, rows)
    with tempfile.TemporaryDirectory() as folder:
        train(objective, extractor.policy, Schedule(2 if tiny else 100, 2e-3, 12), Path(folder), "Warming up")
    (upper, lower, tagger), gold, triggers = objective.batch(visits)
    logits, (each, golds) = Logits(leaf(upper), lower and Arguments(*map(leaf, lower)), leaf(tagger)), alone(triggers)
    each = leaves(each)

    def pretraining_loops(each, golds):
        return sum(loops.pretraining_loss(*one, classes) for one in zip(each, golds, strict=True))

    pretraining = [
        compare(
            "Events: the pretraining loss",
            lambda: negative_logprob(logits, gold, objective.weights),
            lambda: pretraining_loops(each, golds),
            TARGET,
        ),
        compare(
            "Events: pretraining with the network",
            lambda: objective.loss(visits, 1).total,
            lambda: pretraining_loops(*alone(triggers)),
        ),
    ]

    game = Reinforcement(extractor, rows, [Scorer(document) for document in documents], 4, 0)
    played = game.play(visits)[1]
    triggers = [episodes.triggers for episodes in played]
    each = leaves(alone(triggers)[0])
    upper = leaf(torch.cat([logits for logits, _, _ in each], dim=1))
    lower = leaf(torch.cat([logits for _, _, found in each for logits in found], dim=1))

    def reinforcement_loops(each):
        return sum(loops.reinforcement_loss(*one, classes) for one in zip(each, played, strict=True))

    return [
        *pretraining,
        compare(
            "Events: the reinforcement loss",
            lambda: estimate(mean_chances(upper), extractor.tag_chances(lower), played),
            lambda: reinforcement_loops(each),
            TARGET,
        ),
        compare(
            "Events: reinforcement with the network",
            lambda: game.play(visits)[0],
            lambda: reinforcement_loops(alone(triggers)[0]),
        ),
    ]
