"""The batched event loss beside the same loss in loops, and the accuracy figures of docs/events.md.

`loss` runs by default. `ge11` and `mlee` train with default settings, which takes many minutes, so they run only when
named.
"""

import argparse
import dataclasses
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import tunefork
from benchmarks.parts import DATA
from tests.events import loops
from tests.events.samples import extractor_for
from tunefork.api.tune_events import DEFAULT_ENCODER
from tunefork.events import tuning
from tunefork.events.corpus import read_corpus
from tunefork.events.policy import Logits
from tunefork.events.pretrained import most_words
from tunefork.events.pretraining import Pretraining, negative_logprob
from tunefork.events.reinforcement import Reinforcement, estimate
from tunefork.events.scoring import Counts, Scorer
from tunefork.events.sentences import split
from tunefork.events.store import PRETRAINED
from tunefork.events.tags import WEIGHTS
from tunefork.training.loop import Schedule, train
from tunefork.training.objective import Visit

LOSS_TARGET, F1_TARGET = 20, 0.5


def part(corpus, name):
    return DATA / "events" / f"{corpus}.tar.gz" / corpus / name


def compare(title, batched, looped, target=None):
    """Each gives a loss; its backward pass is timed with it."""
    seconds = {batched: [], looped: []}
    for job in [batched, looped] * 5:
        start = time.perf_counter()
        job().backward()
        seconds[job].append(time.perf_counter() - start)
    torch.testing.assert_close(batched(), looped(), rtol=1e-3, atol=1e-3)
    ours, theirs = map(statistics.median, seconds.values())
    verdict = "" if target is None else f" (target {target}: {'met' if theirs / ours >= target else 'MISSED'})"
    print(f"{title}: loops {theirs * 1e3:.0f} ms, batched {ours * 1e3:.1f} ms, {theirs / ours:.1f} times{verdict}")


def leaf(logits):
    return logits.detach().requires_grad_()


def loss(scratch):
    """One default step: 12 sentences of MLEE, with the BiRNN encoder, once that samples triggers in a usual number."""
    documents = read_corpus(part("mlee", "train"))
    extractor, rows = extractor_for(documents)
    classes = extractor.schema.tags.classes
    visits = [Visit(int(row), n) for n, row in enumerate(np.random.default_rng(0).permutation(len(rows))[:12])]

    def alone(triggers):
        parts = [(extractor, rows[visit.row], found) for visit, found in zip(visits, triggers, strict=True)]
        return [loops.logits_alone(*one) for one in parts], [loops.gold_of(*one) for one in parts]

    def leaves(logits):
        return [(leaf(upper), leaf(tagger), list(map(leaf, lower))) for upper, tagger, lower in logits]

    objective = Pretraining(extractor, rows, WEIGHTS, 0)
    train(objective, extractor.policy, Schedule(100, 2e-3, 12), scratch, "warming up")
    triggers = [objective.triggers(visit) for visit in visits]
    words, pairs, gold = objective.batch(visits)
    logits, (each, golds) = Logits(*map(leaf, extractor.policy(words, pairs))), alone(triggers)
    each = leaves(each)

    def pretraining_loops(each, golds):
        return sum(loops.pretraining_loss(*one, classes) for one in zip(each, golds, strict=True))

    print(f"{len(words.marks)} tokens, {len(pairs.heads)} triggers, {torch.get_num_threads()} threads")
    compare(
        "pretraining, from the logits",
        lambda: negative_logprob(logits, gold, objective.weights),
        lambda: pretraining_loops(each, golds),
        LOSS_TARGET,
    )
    compare(
        "pretraining, with the network",
        lambda: objective.loss(visits, 1).total,
        lambda: pretraining_loops(*alone(triggers)),
    )

    game = Reinforcement(extractor, rows, [Scorer(document) for document in documents], WEIGHTS, 4, 0)
    played = game.play(visits)[1]
    triggers = [episodes.triggers for episodes in played]
    each, golds = alone(triggers)
    each = leaves(each)
    upper = leaf(torch.cat([logits for logits, _, _ in each]))
    lower = leaf(torch.cat([logits for _, _, found in each for logits in found]))

    def reinforcement_loops(each, golds):
        return sum(loops.reinforcement_loss(*one, classes) for one in zip(each, golds, played, strict=True))

    compare(
        "reinforcement, from the logits",
        lambda: estimate(upper.log_softmax(1), lower.log_softmax(1), played, game.weights),
        lambda: reinforcement_loops(each, golds),
        LOSS_TARGET,
    )
    compare(
        "reinforcement, with the network", lambda: game.play(visits)[0], lambda: reinforcement_loops(*alone(triggers))
    )


def accuracy(corpus, model, out):
    """A default run keeps only its better phase, so the best weights of each are noted as it goes."""
    best, minutes, extractors = {}, {}, []

    def watched(objective, policy, schedule, folder, title, validation, factors):
        scores, start = [], time.process_time()
        extractors.append(objective.extractor)

        def measure():
            scores.append(validation.measure())
            if len(scores) > 1 and scores[-1] > max(scores[1:-1], default=-1):
                own = {name: w.clone() for name, w in policy.state_dict().items() if not name.startswith(PRETRAINED)}
                best[title] = scores[-1], objective.extractor.threshold, own
            return scores[-1]

        trained = train(
            objective, policy, schedule, folder, title, dataclasses.replace(validation, measure=measure), factors
        )
        minutes[title] = (time.process_time() - start) / 60
        return trained

    start = time.process_time()
    with mock.patch.object(tuning, "train", watched):
        result = tunefork.tune_events(part(corpus, "train"), model=model, out=out)
    print(f"{corpus}, {model}: {(time.process_time() - start) / 60:.1f} core-minutes in all, {result.steps:,} steps")

    extractor, dev, states = extractors[0], read_corpus(part(corpus, "dev")), {}
    raw = [dataclasses.replace(document, entities=None) for document in dev]
    if extractor.pretrained is not None:  # the encoder reads dev once for all the figures
        sentences = [one for document in dev + raw for one in split(document, most_words(extractor.encoder))]
        extractor.pretrained.remember([extractor.inputs.prepare(sentence).pieces for sentence in sentences])
        states = dict(extractor.pretrained.remembered)

    def score(documents):
        if extractor.pretrained is not None:
            extractor.pretrained.remembered |= states
        found = [document.events for document in extractor.extract(documents)]
        for approximate in (True, False):
            scorers = [Scorer(document, approximate=approximate, task1=corpus == "ge11") for document in dev]
            yield sum(map(Scorer.total, scorers, found), Counts())

    kept = max(best, key=lambda title: best[title][0])
    for title, (held_out, extractor.threshold, weights) in best.items():
        extractor.policy.load_state_dict(weights, strict=False)
        approximate, strict = score(dev)
        print(
            f"  after {title} ({minutes[title]:.1f} core-minutes): held-out F1 {held_out:.3f}; dev F1 "
            f"{approximate.f1:.3f} (precision {approximate.precision:.3f}, recall {approximate.recall:.3f}), "
            f"strict {strict.f1:.3f}"
        )
        if title == kept:
            verdict = "met" if approximate.f1 >= F1_TARGET else "MISSED"
            target = f" (target {F1_TARGET}: {verdict})" if model == DEFAULT_ENCODER else ""
            print(f"    saved{target}; from raw text {next(score(raw)).f1:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["loss", "ge11", "mlee"], default="loss")
    parser.add_argument("--model", default=DEFAULT_ENCODER)
    parser.add_argument("--out", type=Path, help="where to keep the trained model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.part == "loss":
            loss(Path(scratch))
        else:
            accuracy(options.part, options.model, options.out or Path(scratch))
