"""Prints the results of the commands that train, score and sample from language models."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.cli.show.parts import measures_table, show_tuned, steps_at_pace, with_interval
from tunefork.runtime.errors import counted

if TYPE_CHECKING:
    from tunefork.generation.streaming import Generated
    from tunefork.generation.tuning import RewardTuned
    from tunefork.language_modeling.cloze import FillResult
    from tunefork.language_modeling.comparison import CompareResult
    from tunefork.language_modeling.minimal_pairs import PairsResult
    from tunefork.language_modeling.scoring import ScoreResult

ROWS_SHOWN = 50


def show_score(result: ScoreResult, console: Console) -> None:
    if result.per_word and result.output:
        _show_words(result.output, console)
    elif result.texts == 1 and result.output and "token_logprobs" in result.output[0]:
        _show_tokens(result.output[0], console)
    perplexity = with_interval(result.perplexity, result.interval, ",.3f")
    console.print(f"Perplexity by {result.method}: {perplexity}", style="bold", soft_wrap=True)
    if result.bits_per_byte is not None:
        console.print(f"Bits per byte: {result.bits_per_byte:.4f}")
    console.print(f"Scored {result.tokens:,} tokens in {counted(result.texts, 'row')}")


def _show_tokens(row: Mapping[str, Any], console: Console) -> None:
    table = Table("token", Column("logprob", justify="right"), box=box.SIMPLE_HEAD)
    for token, logprob in zip(row["token_strings"][:ROWS_SHOWN], row["token_logprobs"], strict=False):
        table.add_row(token, f"{logprob:.2f}")
    console.print(table)
    if row["tokens"] > ROWS_SHOWN:
        console.print(f"These are the first {ROWS_SHOWN} of {row['tokens']:,} tokens. --out writes them all.")


def _show_words(words: Sequence[Mapping[str, Any]], console: Console) -> None:
    table = Table(Column("row", justify="right"), "word", Column("surprisal", justify="right"), box=box.SIMPLE_HEAD)
    for word in words[:ROWS_SHOWN]:
        bits = "" if word["surprisal"] is None else f"{word['surprisal']:.2f}"
        table.add_row(f"{word['row']:,}", word["word"] or "(end of turn)", bits)
    console.print(table)
    if len(words) > ROWS_SHOWN:
        console.print(f"These are the first {ROWS_SHOWN} of {len(words):,} words. --out writes them all.")


def show_compare(result: CompareResult, console: Console) -> None:
    sides = (Column(name, justify="right") for name in ("model", "against"))
    table = Table(f"{result.method}, {result.texts:,} rows", *sides, box=box.SIMPLE_HEAD)
    table.add_row("perplexity", f"{result.perplexity:,.3f}", f"{result.against_perplexity:,.3f}")
    if result.bits_per_byte is not None and result.against_bits_per_byte is not None:
        table.add_row("bits per byte", f"{result.bits_per_byte:.4f}", f"{result.against_bits_per_byte:.4f}")
    table.add_row("tokens", f"{result.tokens:,}", f"{result.against_tokens:,}")
    table.add_row("window", f"{result.window:,}", f"{result.against_window:,}")
    console.print(table)
    if result.measure != "perplexity":
        console.print("The tokenizers differ, so only bits per byte can be compared.")
    measure, difference = result.measure.replace("_", " "), with_interval(result.difference, result.interval, "+,.4f")
    console.print(f"Difference in {measure}: {difference}", style="bold", soft_wrap=True)
    console.print(_verdict(result.interval))


def _verdict(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return "An interval needs at least two different rows."
    if interval[0] <= 0 <= interval[1]:
        return "These rows do not show which is better."
    return f"The {'first' if interval[1] < 0 else 'second'} is better."


def show_fill(result: FillResult, console: Console) -> None:
    if result.texts > 1 and result.output is None:
        console.print(f"Filled {result.texts:,} texts")
        return
    fills = [(fill.logprob, fill.words, fill.text) for fill in result.fills]
    if result.texts > 1 and result.output is not None:
        filled = [row for row in result.output[:ROWS_SHOWN] if row["fills"]]
        fills = [(row["logprob"], row["fills"][0]["words"], row["filled"]) for row in filled]
    numbers = (Column(name, justify="right") for name in ("probability", "logprob"))
    table = Table(*numbers, "fill", "text", box=box.SIMPLE_HEAD)
    for logprob, words, text in fills:
        table.add_row(f"{math.exp(logprob):.4f}", f"{logprob:.3f}", ", ".join(words), text)
    console.print(table)
    if result.texts > ROWS_SHOWN:
        console.print(f"These are the first {ROWS_SHOWN} of {result.texts:,} texts. --out writes them all.")


def show_evaluate_pairs(result: PairsResult, console: Console) -> None:
    if result.groups:
        table = Table("group", *(Column(name, justify="right") for name in ("pairs", "accuracy")), box=box.SIMPLE_HEAD)
        for group in result.groups:
            table.add_row(group.name, f"{group.pairs:,}", f"{group.accuracy:.1%}")
        console.print(table)
    summary = with_interval(result.accuracy, result.interval, ".1%", of=counted(result.pairs, "pair"))
    console.print(f"Accuracy by {result.method}: {summary}", style="bold", soft_wrap=True)
    if result.ties:
        console.print(f"Ties, counted as wrong: {result.ties:,}")


def show_tune_reward(result: RewardTuned, console: Console) -> None:
    console.print(measures_table({"before": result.before, "after": result.after}))
    steps = steps_at_pace(result.steps, result.seconds_per_step)
    console.print()
    if result.verdict:
        gain = result.gain
        change = "" if gain is None else f": the reward changed by {with_interval(gain, result.interval, '+.3f')}"
        rows = counted(result.held_out, "held-out row") if result.held_out else "the training prompts"
        console.print(f"{result.verdict.capitalize()} on {rows}{change}", soft_wrap=True)
    console.print(f"{steps}. The model is in {result.out}", soft_wrap=True)


def show_generate(result: Generated, console: Console) -> None:
    if result.output is None:
        console.print(f"Wrote {result.rows:,} rows to {result.out}", soft_wrap=True)
    for number, row in enumerate(result.output or []):
        if number:
            console.rule(characters="-", style="dim")
        for line in (row["completion"] or "").split("\n"):
            console.print(line, soft_wrap=True)


show_tune_causal = show_tune_mlm = show_tuned
