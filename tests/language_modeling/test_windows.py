from hypothesis import given
from hypothesis import strategies as st

from tunefork.language_modeling.windows import Windows


@given(st.integers(0, 90), st.integers(1, 12), st.integers(1, 12), st.booleans(), st.none() | st.integers(1, 20))
def test_each_token_is_scored_once_in_a_window_that_holds_it(length, size, stride, causal, cut_at):
    windows = list(Windows(size, min(stride, size), causal, cut_at).over(length))
    assert [position for window in windows for position in window.scored] == list(range(length))
    for seen, scored, _ in windows:
        assert scored and set(scored) <= set(seen) <= set(range(length)) and len(seen) <= size


def test_a_half_window_cuts_a_row_in_two():
    assert [window.seen for window in Windows(64, 32, False, cut_at=64).over(126)] == [range(63), range(63, 126)]


def test_halves_that_a_model_cannot_quite_hold_still_see_nothing_of_each_other():
    seen = [window.seen for window in Windows(62, 31, False, cut_at=64).over(126)]
    assert seen == [range(62), range(1, 63), range(63, 125), range(64, 126)]
