"""The writer that samples from a causal model on this machine, once it has tuned that model against the judge."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tunefork.augmentation.options import AugmentOptions, WriterOptions
from tunefork.augmentation.prompt import DEFAULT_LAYOUT, Layout, RowPrompts, first_line
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.writers import Draft
from tunefork.augmentation.writers.tuning import resolved, tune_generator
from tunefork.data.examples import Example
from tunefork.generation.measures import Fluency
from tunefork.generation.rewards import Judge
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.models.language_fit import warn_of_misfit
from tunefork.models.loading import Loaded, load
from tunefork.runs.run import Run
from tunefork.runtime.devices import Compute
from tunefork.runtime.progress import note
from tunefork.training import weights


def load_generator(work: Run, options: WriterOptions, rows: RealRows, compute: Compute) -> Loaded:
    """The untuned model. It is loaded before a judge is trained, so that a wrong one is refused at once."""
    loaded = load(options.model, "causal", compute.device, options.tokenizer, to_train=work.result is None)
    warn_of_misfit(loaded, rows.texts, "generator")
    return loaded


@dataclass(frozen=True)
class LocalWriter:
    sampler: Sampler
    prompts: RowPrompts
    fluency: Fluency  # under the untuned model

    @classmethod
    def tuned(
        cls, work: Run, options: AugmentOptions, rows: RealRows, generator: Loaded, judge: Judge, compute: Compute
    ) -> "LocalWriter":
        """Tune `generator` and finish the run in `work`, or load the generator that the finished run saved."""
        layout = Layout(**work.record["layout"]) if work.started else DEFAULT_LAYOUT
        prompts = RowPrompts(generator, rows, judge, layout, options.writer)
        size = f"{len(rows.examples):,} rows, new ones of up to {prompts.new_tokens} tokens"
        note(f"{generator.name} on {compute}: {size}")

        def writer(tuned: Loaded, untuned: object) -> "LocalWriter":
            policy = CausalModel(tuned.model, compute, trains=True)  # also once tuned, for the very same samples
            sampler = Sampler(policy, options.sampling, prompts.stops, prompts.new_tokens)
            return cls(sampler, prompts, Fluency(CausalModel(untuned, compute), prompts.codec))

        if work.result is not None:
            note(f"sampling from the generator tuned in {work.path}")
            return writer(load(work.path, "causal", compute.device), generator.model)
        options = resolved(options, len(rows.examples), prompts)
        training = options.training
        trainable = weights.make_trainable(
            generator, lora=training.lora, embeddings=bool(training.train_embeddings), seed=training.seed
        )
        self = writer(trainable, weights.frozen_twin(trainable.model, compute.dtype))
        work.record["layout"] = dataclasses.asdict(layout)
        work.begin(options)
        summary = tune_generator(self.sampler, prompts, rows.examples, judge, self.fluency, options, work)
        work.save(lambda folder: weights.save_model(trainable, folder))
        work.finish(summary)
        return self

    @property
    def batch_size(self) -> int:
        return self.sampler.most_rows

    def length(self, source: Example) -> int:
        return len(self.prompts.of([source])[0].ids)

    def write(self, sources: Sequence[Example], count: int, seeds: Sequence[Sequence[int]]) -> list[list[Draft]]:
        groups = self.sampler.sample([prompt.ids for prompt in self.prompts.of(sources)], count, seeds)
        drafts = []
        for source, samples in zip(sources, groups, strict=True):
            rows = [(first_line(self.prompts.codec.text_of(sample)), sample.complete) for sample in samples]
            drafts.append([Draft(text, ended and not self.prompts.is_echoed(text, source)) for text, ended in rows])
        return drafts

    def surprise(self, texts: Sequence[str]) -> list[float]:
        """In nats a token."""
        return [nats / max(1, tokens) for nats, tokens in self.fluency(texts)]
