"""A chat server on a loopback port, which a test can make fail."""

import json
import random
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests import tiny

WORDS = [first + second for first in "bcdfghjklm" for second in ("am", "ex", "id", "op", "un", "ar", "el")]


def completion(text, finish_reason="stop"):
    return 200, {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}]}


def rows_for(body):
    """A numbered list of the rows that were asked for. They follow from the request alone."""
    prompt, rng = body["messages"][-1]["content"], random.Random(body.get("seed"))
    telling = tiny.BAD if '"negative"' in prompt else tiny.GOOD
    count = int(re.search(r"Write (\d+)", prompt)[1])
    rows = [" ".join([*rng.sample(WORDS, 4), rng.choice(telling)]) for _ in range(count)]
    return completion("Here they are:\n" + "\n".join(f'{number}. "{row}"' for number, row in enumerate(rows, 1)))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, body))
        status, reply = self.server.answer(body)
        content = json.dumps(reply).encode()
        with suppress(OSError):  # the client has stopped waiting
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Retry-After-Ms", "1")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def chat_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answer, server.url = [], rows_for, f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
