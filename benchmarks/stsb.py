"""Tune DistilBERT on unlabelled STS-B sentences, and measure Spearman's correlation before and after."""

import tempfile

import tunefork
from benchmarks.parts import DISTILBERT, data


def main() -> None:
    training, dev = data("stsb/stsb-en-train.csv"), data("stsb/stsb-en-dev.csv")
    with tempfile.TemporaryDirectory() as folder:
        tunefork.tune_contrastive(training, text="1", model=DISTILBERT, limit=1536, out=folder)
        for name, model in (("before", DISTILBERT), ("after", folder)):
            found = tunefork.evaluate_similarity(dev, model=model)
            print(f"{name}: Spearman {found.spearman:.3f} ({found.interval[0]:.3f} to {found.interval[1]:.3f})")


if __name__ == "__main__":
    main()
