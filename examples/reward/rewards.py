"""A reward function with TRL's signature, and a classifier that is only a function."""

GOOD = {"delicious", "excellent", "fresh", "friendly", "good", "great", "lovely", "perfect", "wonderful"}
BAD = {"awful", "bad", "bland", "burnt", "cold", "dirty", "rude", "slow", "stale", "terrible"}


def brevity(prompts: list[str], completions: list[str], **columns: object) -> list[float]:
    return [-len(completion) / 10 for completion in completions]


def count_words(texts: list[str]) -> list[dict[str, float]]:
    counts = [[sum(word in text.lower() for word in words) + 0.5 for words in (GOOD, BAD)] for text in texts]
    return [{"positive": good / (good + bad), "negative": bad / (good + bad)} for good, bad in counts]
