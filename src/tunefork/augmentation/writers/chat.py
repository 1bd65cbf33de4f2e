"""One question to a chat server, and what to tell the user when it fails. The key goes nowhere else."""

import os
import random
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from tunefork.augmentation.options import AugmentOptions
from tunefork.runtime.errors import TuneforkError, visible

KEY_VARIABLE = "TUNEFORK_API_KEY"
RETRIES = 4
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_ADVICE = {
    401: f"Put the server's key in the environment variable {KEY_VARIABLE}.",
    403: f"Check that the key in the environment variable {KEY_VARIABLE} may use this model.",
    404: "Check that --model is a name that the server knows, and that --endpoint ends as it expects, usually in /v1.",
    429: "Wait, or send fewer requests at once with --batch-size 1.",
}


class Chat:
    def __init__(self, options: AugmentOptions) -> None:
        try:
            import openai
        except ImportError as error:
            advice = 'Install it with pip install ".[server]".'
            raise TuneforkError("--endpoint needs the package openai", advice) from error
        self.openai, self.model, self.timeout = openai, str(options.writer.model), options.server.timeout
        self.key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise TuneforkError(f"{KEY_VARIABLE} holds characters that no key has", "Copy the key into it again.")
        self.url = _checked_url(str(options.server.endpoint))
        # A redirect or a proxy would take the rows to a machine that the user did not name.
        uses_proxy = urlsplit(self.url).hostname not in _THIS_MACHINE
        unsent: Any = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project"], openai.Omit())
        self.client = openai.OpenAI(
            base_url=self.url,
            api_key=self.key or "none",  # or the client would send the user's OPENAI_API_KEY
            timeout=self.timeout,
            max_retries=RETRIES,
            default_headers=unsent,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=uses_proxy),
        )
        self.sampling: dict[str, Any] = {"temperature": options.sampling.temperature, "top_p": options.sampling.top_p}
        self.refused: set[str] = set()  # parameters that the server's model does not take

    def __call__(self, prompt: str, most_tokens: int, seed: Sequence[int]) -> tuple[str, bool]:
        """The reply, and whether it was cut off at `most_tokens`."""
        wished: dict[str, Any] = {"max_tokens": most_tokens, "seed": random.Random(str(seed)).getrandbits(31)}
        parameters = {name: value for name, value in (wished | self.sampling).items() if name not in self.refused}
        try:
            messages: Any = [{"role": "user", "content": prompt}]
            choice = self.client.chat.completions.create(model=self.model, messages=messages, **parameters).choices[0]
            return str(choice.message.content or ""), choice.finish_reason == "length"
        except self.openai.APIStatusError as error:
            if error.status_code != 400 or error.param not in parameters:
                raise self._refusal(error) from None
            self.refused.add(str(error.param))
            return self(prompt, most_tokens, seed)
        except self.openai.APITimeoutError:
            problem = f"the server at {self.url} gave no reply in {self.timeout:g} seconds, {RETRIES + 1} times"
            raise TuneforkError(problem, "Raise --timeout, or send fewer requests at once with --batch-size.") from None
        except self.openai.APIConnectionError as error:
            cause = self._quoted(error.__cause__ or error)
            raise TuneforkError(
                f"cannot reach the server at {self.url}: {cause}", "Start it, or check --endpoint."
            ) from None
        except (AttributeError, IndexError, TypeError, ValueError):
            problem = f"the reply of {self.url} is not a chat completion"
            raise TuneforkError(problem, "Check --endpoint, which usually ends in /v1.") from None

    def _refusal(self, error: Any) -> TuneforkError:
        status, body = error.status_code, error.body
        said = body.get("message") or body.get("detail") or body if isinstance(body, dict) else body
        advice = _ADVICE.get(status, "Check --model and the server's log.")
        if status < 400:
            advice = "It points to another address. If you trust that one, give it as --endpoint."
        problem = f"the server at {self.url} answered {status} for the model {self.model!r}"
        return TuneforkError(problem, f"It said: {self._quoted(said)}" if said else "", advice)

    def _quoted(self, said: object) -> str:
        """Servers repeat a wrong key in their message."""
        return visible((str(said).replace(self.key, "***") if self.key else str(said))[:300])


def _checked_url(endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint.strip())
        is_plain = parts.hostname and parts.port != 0 and not (parts.username or parts.password or parts.query)
    except ValueError:
        is_plain = False
    if not is_plain or parts.scheme not in ("http", "https"):
        raise TuneforkError(
            "--endpoint is not a server's plain address",  # which is not repeated, since it may hold a key
            f"Write it as http://localhost:11434/v1, and put any key in the environment variable {KEY_VARIABLE}.",
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return parts._replace(path=path or "/v1").geturl()
