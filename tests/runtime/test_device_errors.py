import pytest

from tunefork.runtime.device_errors import is_out_of_memory


@pytest.mark.parametrize(
    "message, expected",
    [
        (f"Unknown error {0x8007000E - 2**32}", True),
        ("Not enough memory resources are available to complete this operation.", True),
        (f"Unknown error {0x80070057 - 2**32}", False),
    ],
)
def test_windows_code_for_lack_of_memory_is_known_as_a_number_and_in_words(message, expected):
    assert is_out_of_memory(RuntimeError(message)) is expected
