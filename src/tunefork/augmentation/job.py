"""`augment` from the checked examples on: tune a generator or load the tuned one, then sample, filter and write."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from tunefork.augmentation.draws import Draw
from tunefork.augmentation.generator import Recipe, tune_generator
from tunefork.augmentation.outcome import ADDED_COLUMNS, output_rows, summarise
from tunefork.augmentation.row_format import RowFormat
from tunefork.augmentation.selection import Selection, Wanted
from tunefork.data.chunks import in_chunks, text_schema
from tunefork.data.examples import Example, ExampleReader
from tunefork.data.writing import open_writer
from tunefork.generation.measures import Fluency
from tunefork.generation.options import Sampling
from tunefork.generation.rewards import Judge
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.models.loading import Loaded, load
from tunefork.runtime.devices import Compute
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import note
from tunefork.training import weights
from tunefork.training.run_folder import RunFolder


@dataclass(frozen=True)
class Job:
    reader: ExampleReader
    examples: Sequence[Example]
    judge: Judge
    rows: RowFormat
    sampling: Sampling
    compute: Compute

    def tune(self, trainable: Loaded, recipe: Recipe, run: RunFolder) -> tuple[Sampler, Fluency]:
        sampler = self._sampler(trainable)
        fluency = self._fluency(weights.frozen_twin(trainable.model, self.compute.dtype))
        summary = tune_generator(sampler, self.rows, self.examples, self.judge, fluency, recipe, run.path)
        weights.save_model(trainable, run.path)
        run.finish(summary)
        return sampler, fluency

    def reuse(self, untuned: Loaded, run: RunFolder) -> tuple[Sampler, Fluency]:
        note(f"sampling from the generator tuned in {run.path}")
        return self._sampler(load(run.path, "causal", self.compute.device)), self._fluency(untuned.model)

    def write(
        self, sampler: Sampler, fluency: Fluency, wanted: Wanted, draw: Draw, seed: int, with_input: bool
    ) -> dict[str, Any]:
        real = (example.text for example in self.reader)  # all of them, also those that --limit left out
        selection = Selection(sampler, self.rows, self.judge, fluency, wanted, chain(real, draw.other_texts()))
        if state := draw.unfinished():
            selection.restore(state, self.examples)
            note(f"Writing: going on from {len(selection.rows):,} rows")
        selection.fill(self.rows.prompts(self.examples), (seed, draw.number), lambda: draw.save_if_due(selection.state))
        draw.save(selection.state)
        summary = summarise(selection, self.examples)
        self._write_rows(selection, draw.out, with_input)
        draw.record([row.text for row in selection.rows], summary)
        return summary

    @on_first
    def _write_rows(self, selection: Selection, out: Path, with_input: bool) -> None:
        rows = output_rows(selection.rows, self.reader, self.examples if with_input else [])
        columns = dict.fromkeys([str(self.reader.text), str(self.reader.label), *ADDED_COLUMNS])
        schema = None if selection.rows or with_input else text_schema(columns)  # no row to take the columns from
        with open_writer(out, inputs=self.reader.table.paths, schema=schema) as writer:
            for block in in_chunks(rows):
                writer.write(block)

    def _sampler(self, loaded: Loaded) -> Sampler:
        policy = CausalModel(loaded.model, self.compute, trains=True)  # also when reused, for the very same samples
        return Sampler(policy, self.sampling, self.rows.stops, self.rows.new_tokens)

    def _fluency(self, model: Any) -> Fluency:
        return Fluency(CausalModel(model, self.compute), self.rows.codec)
