"""The losses as plain loops over sentences, triggers and tokens, with the numbers of docs/events.md."""

import torch

from tunefork.events.actions import lower_actions, upper_actions


def weight(name):
    if name in ("O", "NA_L", "NA_R"):
        return 0.3
    return 0.4 if name.startswith("O_") else 1.1 if name.endswith("_B") else 1.0


def logits_alone(extractor, row, triggers):
    """Of the upper policies, the tagger, and the lower policies for each trigger, with no neighbour in any batch."""
    inputs, policy = extractor.inputs, extractor.policy
    prepared = [inputs.prepare(row.sentence)]
    read = policy.read(words := inputs.words(prepared))
    lower = [policy.arguments(read, inputs.pairs(prepared, [[trigger]])).tags for trigger in triggers]
    return read.triggers, policy.entities(words), lower


def gold_of(extractor, row, triggers):
    tags = [lower_actions(row, trigger, extractor.schema) for trigger in triggers]
    return upper_actions(row, extractor.schema), extractor.inputs.prepare(row.sentence).marks, tags


def pretraining_loss(logits, gold, classes):
    """Of one sentence."""
    (upper, tagger, lower), (labels, marks, tags) = logits, gold
    total = 0
    for token, (label, mark) in enumerate(zip(labels, marks, strict=True)):
        total = (
            total
            - upper[:, token].log_softmax(1)[:, label].mean()
            - 0.3 * tagger[token].log_softmax(0)[mark] / len(upper)
        )
    for for_trigger, gold_tags in zip(lower, tags, strict=True):
        for token, tag in enumerate(gold_tags):
            total = total - weight(classes[tag]) * for_trigger[:, token].log_softmax(1)[:, tag].mean()
    return total


def reinforcement_loss(logits, episodes, classes):
    """Of one sentence, for the actions that were sampled."""
    (upper, _, lower), rewards, total = logits, episodes.rewards.tolist(), 0
    weights = torch.tensor([weight(name) for name in classes])
    for sample, reward in enumerate(rewards):
        gain = reward - (sum(rewards) - reward) / (len(rewards) - 1)
        for token, label in enumerate(episodes.labels[sample]):
            total = total - gain * upper[:, token].softmax(1)[:, label].mean().log()
        for for_trigger, is_picked, tags in zip(lower, episodes.picked[sample], episodes.tags[sample], strict=True):
            for token, tag in enumerate(tags if is_picked else ()):
                chances = for_trigger[:, token].softmax(1) / weights
                total = total - gain * (chances[:, tag] / chances.sum(1)).mean().log()
    return total / len(rewards)
