"""The writer that asks a chat server with OpenAI's interface, such as Ollama, llama.cpp, vLLM or a paid one."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.pool import ThreadPool

from tunefork.augmentation.brief import Brief
from tunefork.augmentation.estimate import Stage, announce
from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.prompt import one_line
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.topics import Topic
from tunefork.augmentation.writers import Reply, Request
from tunefork.augmentation.writers.chat import Chat
from tunefork.augmentation.writers.replies import drafts_in
from tunefork.data.examples import by_label
from tunefork.generation.prompts import usual_length
from tunefork.runs.run import Run
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.processes import on_first

LOCAL_ONLY = ("tokenizer", "template", "max_prompt_tokens", "warm_steps", "steps", "lr", "lora", "train_embeddings")
REPLY_BYTES, MOST_DRAFTS, MOST_SHOWN = 2400, 10, 8
BYTES_A_TOKEN, SPARE_TOKENS, REASONING_TOKENS = 2.5, 48, 4096
USUAL_YIELD, MOST_EMPTY_REPLIES = 0.6, 5


def check_server_options(work: Run, options: AugmentOptions, *, is_written: bool) -> bool:
    """Whether the run is one in which a server writes. Refuses a call that mixes the two writers."""
    endpoint, was_server = options.server.endpoint, work.record.get("writer") == "server"
    if not endpoint:
        if work.started and was_server and not is_written:
            problem = f"a server writes the rows of the run in {work.path}, and nothing is sent to one unasked"
            raise TuneforkError(problem, "Give --endpoint again: a run does not store it.")
        return work.started and was_server
    if work.started and not was_server:
        problem = f"the run in {work.path} has a generator of its own, and --endpoint was given"
        raise TuneforkError(problem, "Leave it out, or name another folder.")
    if not isinstance(options.writer.model, str) and not work.started:
        raise TuneforkError("--endpoint needs --model", "Give the name by which the server knows its model.")
    values = options.values() | {"repetition_penalty": options.sampling.repetition_penalty != 1}
    if local := [flag(name) for name in (*LOCAL_ONLY, "top_k", "repetition_penalty") if values[name]]:
        raise TuneforkError(f"{local[0]} is for a model on this machine", "Leave it out with --endpoint.")
    return True


class ServerWriter:
    """A new run tries the server at once, before a judge is trained. It can write after `prepare`."""

    topics: Mapping[str, Topic]

    def __init__(self, work: Run, options: AugmentOptions, rows: RealRows) -> None:
        self.work, self.at_once, self.chat = work, options.training.batch_size, Chat(options)
        sizes = [len(text.encode()) for text in rows.texts]
        self.most_drafts = max(2, min(MOST_DRAFTS, int(REPLY_BYTES / statistics.fmean(sizes))))
        self.shown = min(MOST_SHOWN, self.most_drafts)
        self.row_tokens = options.writer.max_new_tokens or math.ceil(usual_length(sizes) / BYTES_A_TOKEN)
        self.reasoning_tokens = self.empty_replies = 0
        wanted = sum(quota for _, quota in rows.quotas(options.wanted))
        if not work.started:
            seconds = wanted / USUAL_YIELD * on_first(self._seconds_a_row)(rows)
            announce({"the server's replies": Stage(seconds, "a lower --per-row")})

    def prepare(self, options: AugmentOptions, brief: Brief) -> None:
        self.topics = brief.topics
        if self.work.result is None:
            self.work.record["writer"] = "server"
            self.work.begin(options)
            self.work.finish(dict.fromkeys(["seconds_per_step", "before", "after"]))

    def write(self, requests: Sequence[Request], keep: Callable[[Sequence[Reply]], None]) -> Iterator[list[Reply]]:
        """Of several processes, only the first asks."""
        replies = self._replies(requests, keep)
        while reply := on_first(lambda: next(replies, None))():
            yield [reply]

    def perplexity(self, texts: Sequence[str]) -> None:
        return None

    def _replies(self, requests: Sequence[Request], keep: Callable[[Sequence[Reply]], None]) -> Iterator[Reply]:
        """After a failure nothing more is sent, but the replies that are on their way are kept."""
        failures: list[TuneforkError] = []

        def answered(request: Request) -> Reply | None:
            try:
                if not failures:
                    keep([reply := self._ask(request, self.topics[request.label])])
                    return reply
            except TuneforkError as error:
                failures.append(error)
            return None

        with ThreadPool(self.at_once) as pool:  # its threads do not hold up a Ctrl+C
            yield from filter(None, pool.imap_unordered(answered, requests))
        if failures:
            kept = f"The replies so far are kept in {self.work.path}, and the same command goes on from them."
            raise TuneforkError(failures[0].problem, *failures[0].details, kept)

    def _ask(self, request: Request, topic: Topic) -> Reply:
        """A model that uses up its tokens before its first row is reasoning, and gets room for that from then on."""
        while True:
            room = self.reasoning_tokens
            most_tokens = request.drafts * (self.row_tokens + 4) + SPARE_TOKENS + room
            text, cut_off = self.chat(_prompt(request, topic), most_tokens, request.seed)
            if (drafts := drafts_in(text, cut_off=cut_off)) or not cut_off:
                self.empty_replies = 0 if drafts else self.empty_replies + 1
                if self.empty_replies >= MOST_EMPTY_REPLIES:
                    problem = f"the last {MOST_EMPTY_REPLIES} replies of {self.chat.model} held no rows"
                    raise TuneforkError(problem, "See the server's log: a content filter may hold them back.")
                return Reply(request, drafts)
            if room:
                problem = f"{self.chat.model} used all {most_tokens:,} tokens of a reply before it wrote a row"
                raise TuneforkError(problem, "Turn its reasoning off on the server, or raise --max-new-tokens.")
            self.reasoning_tokens = REASONING_TOKENS

    def _seconds_a_row(self, rows: RealRows) -> float:
        label, group = next(iter(by_label(rows.examples).items()))
        started = time.perf_counter()
        reply = self._ask(Request(label, tuple(group[: self.shown]), 3, (0,)), Topic(label, "", ""))
        return (time.perf_counter() - started) / max(3, len(reply.drafts))


def _prompt(request: Request, topic: Topic) -> str:
    examples = [one for one in request.shown if one.label == request.label] or request.shown
    listed = "\n".join(f"- {one_line(example.text)}" for example in examples)
    about = f" about {topic.phrase}" if topic.phrase else ""
    if request.first is not None:
        listed = "\n\n".join(f"First: {one_line(one.first or '')}\nSecond: {one_line(one.text)}" for one in examples)
        shown = f"In each of these pairs the second text has the relation {topic.phrase or 'shown'} to the first:"
        task = f"{request.drafts} other second texts that have that relation to the first text of the last pair"
    elif request.shown[-1].label == request.label:
        shown, task = f"These texts are of one category{about}:", f"{request.drafts} new texts of that category"
    else:
        shown, task = "These texts are about something else:", f"{request.drafts} texts of the same kind{about}"
    return (
        f"{shown}\n\n{listed}\n\nWrite {task}, as the same people would. Keep to the language, the tone and the "
        "lengths of those above, but vary the wording and the details, and copy none of them. "
        'Put each on a line of its own after "- ", and write nothing else.'
    )
