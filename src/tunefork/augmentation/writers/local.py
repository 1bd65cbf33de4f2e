"""The writer that samples from a causal model on this machine, once it has tuned that model against the judge."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import torch

from tunefork.augmentation.brief import Brief
from tunefork.augmentation.estimate import announce_local
from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.prompt import LABELLED_LINES, Layout, RowPrompts
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.writers import Reply, Request
from tunefork.augmentation.writers.choice import check_reads, choose_prompts
from tunefork.augmentation.writers.recipe import ADAPTED_LAYERS, SMALL_MODEL, resolved, samples_in_int8
from tunefork.augmentation.writers.tuning import tune_generator
from tunefork.data.examples import evenly_spaced
from tunefork.generation.measures import Fluency
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.models.loading import Loaded, load
from tunefork.runs.run import Run
from tunefork.runtime import int8, processes
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import counted
from tunefork.runtime.memory import Halving
from tunefork.runtime.progress import note
from tunefork.training import weights

MOST_DRAFTS = 16  # of one prompt
PERPLEXITY_TEXTS = 24


class LocalWriter:
    """It loads and checks the model at once, before a judge is trained, and can write after `prepare`."""

    most_drafts = MOST_DRAFTS

    def __init__(self, work: Run, options: AugmentOptions, rows: RealRows, compute: Compute) -> None:
        self.work, self.compute, writer = work, compute, options.writer
        self.loaded = load(writer.model, "causal", compute.device, writer.tokenizer, to_train=work.result is None)
        self.prompts = RowPrompts(self.loaded, rows, Layout(**work.record["layout"]) if work.started else None, writer)
        if not work.started:
            work.record["int8"] = samples_in_int8(self.loaded.model, compute, options.hardware.precision)
        self.is_int8 = bool(work.record.get("int8")) and compute.on_cpu and int8.usable()
        self._use(self.loaded, self.loaded.model, options)
        if not work.started:
            check_reads(self.fluency, self.loaded.name, rows.texts)
            is_plain = not (writer.template or rows.reader.pair or rows.reader.sets)
            if is_plain and self.loaded.model.num_parameters() < SMALL_MODEL:  # a larger one knows lists
                labelled = RowPrompts(self.loaded, rows, LABELLED_LINES, writer)
                self.prompts = choose_prompts(self.sampler.model, self.prompts, labelled)
        size = f"{counted(len(rows.examples), 'row')}, new ones of up to {self.prompts.new_tokens} tokens"
        note(f"{self.loaded.name} on {compute}{', sampling in int8' * self.is_int8}: {size}")
        announce_local(work, options, rows, self.prompts, self.sampler.model)

    @property
    def shown(self) -> int:
        return self.prompts.layout.shown

    def prepare(self, options: AugmentOptions, brief: Brief) -> None:
        """Tune the generator and finish the run, or load the generator that the finished run saved."""
        work, self.prompts.topics = self.work, brief.topics
        if work.result is not None:
            note(f"sampling from the generator tuned in {work.path}")
            self._use(load(work.path, "causal", self.compute.device), self.loaded.model, options)
            return
        if not work.started:
            work.record |= {"layout": dataclasses.asdict(self.prompts.layout), "adapted_layers": ADAPTED_LAYERS}
        options = resolved(options, self.loaded.model, self.prompts, is_new=not work.started)
        trainable = weights.make_trainable(
            self.loaded,
            lora=options.training.lora,
            embeddings=bool(options.training.train_embeddings),
            seed=options.training.seed,
            last_layers=work.record.get("adapted_layers", 0),  # or else all of them
        )
        self._use(trainable, weights.frozen_twin(trainable.model, self.compute.dtype), options)
        # A policy is scored under the distribution that it samples from, so here the layers that train stay in floats.
        policy = CausalModel(trainable.model, self.compute, trains=not self.is_int8, int8_trunk=self.is_int8)
        summary = tune_generator(
            self, dataclasses.replace(self.sampler, model=policy), self.prompts, brief, options, work
        )
        work.save(lambda folder: weights.save_model(trainable, folder))
        work.finish(summary)

    def write(self, requests: Sequence[Request], keep: Callable[[Sequence[Reply]], None]) -> Iterator[list[Reply]]:
        """In blocks that are the same for any number of processes, and after a stop."""
        blocks = []
        for count, same in groupby(sorted(requests, key=_size), lambda request: request.drafts):
            waiting, size = list(same), max(1, self.sampler.most_together // count)
            blocks += [waiting[first : first + size] for first in range(0, len(waiting), size)]
        sample = Halving(self._sample)
        for first in range(0, len(blocks), processes.count()):
            found = processes.spread(lambda some: list(map(sample, some)), blocks[first : first + processes.count()])
            keep(replies := [reply for block in found for reply in block])
            yield replies

    def perplexity(self, texts: Sequence[str]) -> float | None:
        return self.fluency.perplexity(evenly_spaced(texts, PERPLEXITY_TEXTS))

    def _use(self, tuned: Loaded, untuned: object, options: AugmentOptions) -> None:
        compute = dataclasses.replace(self.compute, dtype=torch.int8) if self.is_int8 else self.compute
        policy = CausalModel(tuned.model, compute, trains=True)  # also once tuned, for the very same samples
        self.sampler = Sampler(policy, options.sampling, self.prompts.stops, self.prompts.new_tokens)
        self.fluency = Fluency(CausalModel(untuned, compute), self.prompts.codec)

    def _sample(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = [self.prompts.of(request) for request in requests]
        groups = self.sampler.sample([one.ids for one in prompts], requests[0].drafts, [one.seed for one in requests])
        return [
            Reply(request, [self.prompts.draft(sample, prompt.example) for sample in samples])
            for request, prompt, samples in zip(requests, prompts, groups, strict=True)
        ]


def _size(request: Request) -> tuple[int, int]:
    """Requests whose drafts will end at about the same step are sampled together."""
    return request.drafts, sum(len(one.text) for one in request.shown)
