"""The rows of `--eval`, which are checked before any tuning, and the trial of an output on them."""

from collections.abc import Sequence
from pathlib import Path

from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.output import read_new_rows
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.trial import Rows, Trial, run_trial
from tunefork.classification.labelled import Labels
from tunefork.data.columns import find_column
from tunefork.data.examples import Example, ExampleReader
from tunefork.data.formats.lines import PLAIN_TEXT
from tunefork.data.reading import open_table
from tunefork.data.writing import check_output
from tunefork.models.language_fit import warn_of_misfit
from tunefork.models.sentence_encoder import load_sentence_encoder
from tunefork.runtime.devices import choose_compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note

MOST_TEST_ROWS = 5000


class EvalRows:
    def __init__(self, options: AugmentOptions, real: RealRows) -> None:
        self.options, self.real = options, real
        table = open_table(options.eval, options.reading)
        if check_output(options.out, inputs=table.paths) is PLAIN_TEXT:
            problem = f"--eval needs the new rows' labels, and {options.out} holds only texts"
            raise TuneforkError(problem, "Write them as CSV.")
        self.labels = Labels.of(real.examples, real.label_column, real.reader.table.name)
        text, label = (name if name in table.columns else None for name in (real.text_column, real.label_column))
        text = text or find_column(table, "text", besides=[label])
        test = ExampleReader(table, text).labelled(label).sample(MOST_TEST_ROWS, options.training.seed)
        self.labels.check(test, table.name)
        known = {text.strip() for text in real.texts}
        self.test = [example for example in test if example.text.strip() not in known]
        if not self.test:
            problem = f"every row of --eval ({table.name}) is also in DATA"
            raise TuneforkError(problem, "Give labelled rows that the generator has not seen.")
        if shared := len(test) - len(self.test):
            note(f"{table.name}: left out {shared:,} of the rows, which DATA has too")
        self.encoder = load_sentence_encoder(options.judge.judge_model, choose_compute(options.hardware.device, "fp32"))
        if options.judge.classifier is not None:  # or else the judge's training says so
            warn_of_misfit(self.encoder.loaded, real.texts, "encoder")

    def trial(self, out: Path) -> Trial:
        """Test whether the new rows in the file `out` help a small classifier."""
        new = read_new_rows(out, self.real.text_column)
        by_number = {example.number: example for example in self.real.examples}
        sources = self._rows([by_number[number] for number, _ in new])
        return run_trial(
            self._rows(self.real.examples),
            Rows([text for _, text in new], sources.targets),
            sources,
            self._rows(self.test),
            lambda texts: self.encoder.vectors(self.encoder.inputs(texts)[0]),
            macro=self.options.wanted.balance,
            seed=self.options.training.seed,
        )

    def _rows(self, examples: Sequence[Example]) -> Rows:
        return Rows([example.text for example in examples], self.labels.targets(examples).tolist())
