"""The losses as plain loops over sentences, triggers and tokens, with the numbers of docs/events.md."""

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
    are_gold = [trigger in row.triggers for trigger in triggers]
    return upper_actions(row, extractor.schema), extractor.inputs.prepare(row.sentence).marks, tags, are_gold


def pretraining_loss(logits, gold, classes):
    """Of one sentence."""
    (upper, tagger, lower), (labels, marks, tags, _) = logits, gold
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


def lower_return(tags, gold, is_gold, classes):
    steps, final = 0, 1 if is_gold else -1
    for tag, gold_tag in zip(tags, gold, strict=True):
        name, right = classes[tag], classes[gold_tag]
        if tag == gold_tag:  # the role too
            steps += 0.5 if name.endswith("_B") else 0.2 if name.endswith("_I") else 0
        else:
            steps -= 0.5
            if name.startswith(("Arg", "Tri")) or right.startswith(("Arg", "Tri")):
                final = -1
    return steps / len(tags) + final


def advantage(returns, sample):
    return returns[sample] - (sum(returns) - returns[sample]) / (len(returns) - 1)


def reinforcement_loss(logits, gold, episodes, classes):
    """Of one sentence, for the actions that were sampled."""
    (upper, _, lower), samples = logits, len(episodes.labels)
    total = 0
    for sample, labels in enumerate(episodes.labels):
        gain = advantage(episodes.upper_returns.tolist(), sample)
        for token, label in enumerate(labels):
            total = total - gain * upper[:, token].softmax(1)[:, label].mean().log()
    for for_trigger, gold_tags, is_gold, sampled in zip(lower, *gold[2:], episodes.tags, strict=True):
        returns = [lower_return(tags, gold_tags, is_gold, classes) for tags in sampled]
        for sample, tags in enumerate(sampled):
            gain = advantage(returns, sample)
            for token, tag in enumerate(tags):
                total = total - weight(classes[tag]) * gain * for_trigger[:, token].softmax(1)[:, tag].mean().log()
    return total / samples
