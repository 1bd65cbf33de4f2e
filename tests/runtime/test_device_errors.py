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


@pytest.mark.parametrize(
    "message, expected",
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("HIP out of memory. Tried to allocate 20.00 MiB.", True),
        ("CUDA error: HIPBLAS_STATUS_ALLOC_FAILED when calling `hipblasCreate(handle)`", True),
        ("miopenStatusAllocFailed", True),
        ("Native API failed. Native API returns: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)", True),
        ("Native API failed. Native API returns: -5 (PI_ERROR_OUT_OF_RESOURCES)", True),
        ("Invalid buffer size: 9.75 GB", True),
        ("CUDA error: HIPBLAS_STATUS_NOT_SUPPORTED when calling `hipblasGemmEx`", False),
        ("Native API failed. Native API returns: 20 (UR_RESULT_ERROR_DEVICE_LOST)", False),
        ("HIP error: an illegal memory access was encountered", False),
    ],
)
def test_lack_of_memory_is_known_in_the_words_of_each_gpus_libraries(message, expected):
    assert is_out_of_memory(RuntimeError(message)) is expected
