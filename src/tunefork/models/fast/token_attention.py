"""The compiled loop in which each row's newest token attends to its prompt and to its own earlier tokens."""

import numpy as np

from tunefork.runtime.kernels import FloatBlocks, FloatRows, Floats, IntRows, kernel, step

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


@kernel
def attend_token(
    query: FloatBlocks,
    key: FloatBlocks,
    value: FloatBlocks,
    keys: FloatBlocks,
    values: FloatBlocks,
    spans: IntRows,
    scores: Floats,
    mixed: FloatBlocks,
) -> None:
    """Store each row's `key` and `value`, and write its attention to `mixed`. These four are [rows, heads, size].

    `keys` and `values` are [heads, places, size]. A row of `spans` has the start and the stop of the places that it
    sees of its prompt, and then of its own, whose last is the new one. `scores` has room for three more than those.
    """
    group, scale = query.shape[1] // key.shape[1], np.float32(query.shape[2] ** -0.5)
    for shared in range(key.shape[1]):  # a prompt's keys and values stay in the cache from one row to the next
        for row in range(len(query)):
            start, stop, own_start, own_stop = spans[row, 0], spans[row, 1], spans[row, 2], spans[row, 3]
            for place in range(key.shape[2]):
                keys[shared, own_stop - 1, place] = key[row, shared, place]
                values[shared, own_stop - 1, place] = value[row, shared, place]
            own_scores, weights = scores[stop - start :], scores[: stop - start + own_stop - own_start]
            for head in range(shared * group, (shared + 1) * group):
                largest = _score(query[row, head], keys[shared, start:stop], scores)
                largest = max(largest, _score(query[row, head], keys[shared, own_start:own_stop], own_scores))
                total, output = _ZERO, mixed[row, head]
                for n in range(len(weights)):
                    behind = (weights[n] - largest) * scale
                    weights[n] = _exp(_LEAST_SCORE if behind < _LEAST_SCORE else behind)
                    total += weights[n]
                for place in range(len(output)):
                    output[place] = _ZERO
                _add(weights, values[shared, start:stop], output)
                _add(own_scores, values[shared, own_start:own_stop], output)
                for place in range(len(output)):
                    output[place] *= _ONE / total
