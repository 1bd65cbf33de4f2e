"""The F1 of `tune events` with default settings, after each phase. It takes many minutes."""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path
from unittest import mock

import tunefork
from benchmarks.parts import event_corpus
from tunefork.api.events import DEFAULT_ENCODER
from tunefork.events import tuning
from tunefork.events.corpus import read_corpus
from tunefork.events.documents import split
from tunefork.events.extractor import PRETRAINED
from tunefork.events.pretrained import most_words
from tunefork.events.scoring import Counts, Scorer
from tunefork.training.loop import train

F1_TARGET = 0.5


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
        result = tunefork.tune_events(event_corpus(corpus, "train"), model=model, out=out)
    print(f"{corpus}, {model}: {(time.process_time() - start) / 60:.1f} core-minutes in all, {result.steps:,} steps")

    extractor, dev, states = extractors[0], read_corpus(event_corpus(corpus, "dev")), {}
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
    parser.add_argument("corpus", choices=["ge11", "mlee"])
    parser.add_argument("--model", default=DEFAULT_ENCODER)
    parser.add_argument("--out", type=Path, help="where to keep the trained model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        accuracy(options.corpus, options.model, options.out or Path(scratch))
