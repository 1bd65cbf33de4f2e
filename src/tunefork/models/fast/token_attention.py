"""The compiled loop in which each row's newest token attends to its prompt and to its own earlier tokens."""

import numpy as np

from tunefork.runtime.kernels import FloatBlocks, FloatRows, Floats, IntRows, kernel, step
from tunefork.runtime.small_products import ROWS, product

_ZERO, _ONE, _LEAST_SCORE = np.float32(0), np.float32(1), np.float32(-32)
_SERIES = tuple(np.float32(1 / (32 * power)) for power in range(8, 0, -1))


@step
def _exp(x: np.float32) -> np.float32:
    """For x from -32 to 0, to six digits: a series for x / 32, squared five times. A call would not be vectorised."""
    y = _ONE
    for factor in _SERIES:
        y = _ONE + y * (x * factor)
    for _ in range(5):
        y *= y
    return y


@step
def _score(query: Floats, keys: FloatRows, scores: Floats) -> np.float32:
    """Fill in the `scores` of the keys, four at a time, and return the largest."""
    largest, last = np.float32(-np.inf), len(keys) - 1
    for n in range(0, len(keys), 4):
        first, second, third, fourth = keys[n], keys[min(n + 1, last)], keys[min(n + 2, last)], keys[min(n + 3, last)]
        a = b = c = d = _ZERO
        for place in range(len(query)):
            a += query[place] * first[place]
            b += query[place] * second[place]
            c += query[place] * third[place]
            d += query[place] * fourth[place]
        scores[n], scores[n + 1], scores[n + 2], scores[n + 3] = a, b, c, d
        largest = max(largest, a, b, c, d)
    return largest


@step
def _add(weights: Floats, values: FloatRows, mixed: Floats) -> None:
    whole = len(values) - len(values) % 4
    for n in range(0, whole, 4):
        first, second, third, fourth = values[n], values[n + 1], values[n + 2], values[n + 3]
        a, b, c, d = weights[n], weights[n + 1], weights[n + 2], weights[n + 3]
        for place in range(len(mixed)):
            mixed[place] += a * first[place] + b * second[place] + c * third[place] + d * fourth[place]
    for n in range(whole, len(values)):
        first, a = values[n], weights[n]
        for place in range(len(mixed)):
            mixed[place] += a * first[place]


@step
def _largest(scores: Floats, own: np.float32) -> np.float32:
    a = b = c = d = own
    for n in range(0, len(scores) - 3, 4):
        a, b, c, d = max(a, scores[n]), max(b, scores[n + 1]), max(c, scores[n + 2]), max(d, scores[n + 3])
    for n in range(len(scores) - len(scores) % 4, len(scores)):
        a = max(a, scores[n])
    return max(a, b, c, d)


@step
def _softmax(scores: Floats, largest: np.float32, scale: np.float32) -> None:
    total = _ZERO
    for n in range(len(scores)):
        behind = (scores[n] - largest) * scale
        scores[n] = _exp(_LEAST_SCORE if behind < _LEAST_SCORE else behind)
        total += scores[n]
    share = _ONE / total
    for n in range(len(scores)):
        scores[n] *= share


@step
def _copy(source: Floats, target: Floats) -> None:
    for place in range(min(len(source), len(target))):
        target[place] = source[place]


@kernel
def attend_token(
    query: FloatBlocks,
    key: FloatBlocks,
    value: FloatBlocks,
    prompt_keys: FloatBlocks,
    keys: FloatBlocks,
    values: FloatBlocks,
    spans: IntRows,
    spare: FloatBlocks,
    mixed: FloatBlocks,
) -> None:
    """Store some rows' `key` and `value`, and write their attention to `mixed`. These four are [rows, heads, size].

    `keys` and `values` are [heads, places, size], and `prompt_keys` is [heads, size, places]. A row of `spans` has
    the start and the stop of the places that a row sees of its prompt, those of its own places, whose last is the new
    one, and its number. Rows of one prompt should be neighbours there. `spare` is [2, ROWS, the most places or size].
    All but the first four need room for `COLUMNS` more places.
    """
    group, size = query.shape[1] // key.shape[1], query.shape[2]
    tile, scores, scale = spare[0], spare[1], np.float32(size**-0.5)
    for shared in range(key.shape[1]):  # a prompt's keys and values stay in the cache from one row to the next
        for span in spans:
            _copy(key[span[4], shared], keys[shared, span[3] - 1])
            _copy(value[span[4], shared], values[shared, span[3] - 1])
        first = 0  # of the queries that share this head, counted by row and then by head
        while first < len(spans) * group:
            start, stop, count = spans[first // group, 0], spans[first // group, 1], 0
            for n in range(first, min(first + ROWS, len(spans) * group)):
                if spans[n // group, 0] != start or spans[n // group, 1] != stop:
                    break
                _copy(query[spans[n // group, 4], shared * group + n % group], tile[count])
                count += 1
            product(tile, prompt_keys[shared], start, stop - start, scores)
            for n in range(count):
                span, seen = spans[(first + n) // group], stop - start
                own = _score(tile[n, :size], keys[shared, span[2] : span[3]], scores[n, seen:])
                _softmax(scores[n, : seen + span[3] - span[2]], _largest(scores[n, :seen], own), scale)
            product(scores, values[shared, start:stop], 0, size, tile)
            for n in range(count):
                span = spans[(first + n) // group]
                _add(scores[n, stop - start :], values[shared, span[2] : span[3]], tile[n, :size])
                _copy(tile[n], mixed[span[4], shared * group + (first + n) % group])
            first += count
