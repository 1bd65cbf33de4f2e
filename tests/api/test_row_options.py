"""The commands over rows hand their arguments to the job by position, so this holds each to the field of its name."""

import inspect
from pathlib import Path

import pytest

import tunefork

JOBS = {
    "score": "language_modeling.scoring.run",
    "compare": "language_modeling.comparison.run",
    "fill": "language_modeling.cloze.run",
    "evaluate_pairs": "language_modeling.minimal_pairs.run",
    "embed": "embedding.vectors.run",
    "evaluate_similarity": "embedding.evaluation.run_similarity",
    "evaluate_retrieval": "embedding.evaluation.run_retrieval",
    "classify": "classification.streaming.run_classify",
    "evaluate_classifier": "classification.streaming.run_evaluation",
    "generate": "generation.streaming.run",
    "extract": "events.extraction.run",
    "evaluate_events": "events.evaluation.run",
}


@pytest.mark.parametrize("name", JOBS)
def test_every_argument_reaches_the_option_of_its_name(name, monkeypatch):
    function = inspect.unwrap(getattr(tunefork, name))
    names = inspect.signature(function).parameters.keys() - {"config", "input"}  # these stand for other arguments
    arguments = {argument: Path(argument) for argument in names}
    monkeypatch.setattr(f"tunefork.{JOBS[name]}", lambda options, *_: options.values())
    assert function(**arguments).items() >= arguments.items()
