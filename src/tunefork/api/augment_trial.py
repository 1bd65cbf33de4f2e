"""`augment --eval`: the test rows, checked before any tuning, and the trial of a written file on them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tunefork.augmentation.trial import Rows, Trial, run_trial
from tunefork.classification.labelled import Labels
from tunefork.data.columns import find_column
from tunefork.data.examples import Example, ExampleReader
from tunefork.data.table import Table
from tunefork.models.language_fit import warn_of_misfit
from tunefork.models.sentence_encoder import load_sentence_encoder
from tunefork.runtime.devices import choose_compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, warn

MOST_TEST_ROWS = 5000


class Tester:
    def __init__(
        self, table: Table, reader: ExampleReader, real: Sequence[Example], arguments: Mapping[str, Any]
    ) -> None:
        self.real, self.arguments = real, arguments
        self.labels = Labels.of(real, str(reader.label), reader.table.name)
        text, label = (name if name in table.columns else None for name in (reader.text, reader.label))
        text = text or find_column(table, "text", besides=[label])
        test = ExampleReader(table, text).labelled(label).sample(MOST_TEST_ROWS, arguments["seed"])
        self.labels.check(test, table.name)
        known = {example.text.strip() for example in real}
        self.test = [example for example in test if example.text.strip() not in known]
        if not self.test:
            problem = f"every row of --eval ({table.name}) is also in DATA"
            raise TuneforkError(problem, "Give labelled rows that the generator has not seen.")
        if shared := len(test) - len(self.test):
            note(f"{table.name}: left out {shared:,} of the rows, which DATA has too")
        self.compute = choose_compute(arguments["device"], "fp32")
        self.encoder = load_sentence_encoder(arguments["judge_model"], self.compute)
        if arguments["classifier"] is not None:  # or else the judge's training says so
            warn_of_misfit(self.encoder.loaded, [example.text for example in real], "encoder")

    def __call__(self, new: Sequence[tuple[int, str]]) -> Trial | None:
        """From each new row's source row number and text."""
        if not new:
            warn("there are no new rows to try on --eval")
            return None
        by_number = {example.number: example for example in self.real}
        sources = self._rows([by_number[number] for number, _ in new])
        return run_trial(
            self._rows(self.real),
            Rows([text for _, text in new], sources.targets),
            sources,
            self._rows(self.test),
            lambda texts: self.encoder.vectors(self.encoder.inputs(texts)[0]),
            macro=self.arguments["balance"],
            seed=self.arguments["seed"],
        )

    def _rows(self, examples: Sequence[Example]) -> Rows:
        return Rows([example.text for example in examples], self.labels.targets(examples).tolist())
