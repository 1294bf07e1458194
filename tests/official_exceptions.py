"""The official cases that no right implementation passes. test_official_exceptions.py proves it."""

RANDOM = "records one random generator's draws"
CANCELS = "its own nodes round 1 + tiny to 1, so the graph gives 0 and not the tiny logarithm"
ROUNDS = "its own nodes round to float16 each time, which puts 2 elements out of tolerance"
NOISE = "expects the rounding noise of a float32 FFT, 1.9e-7 within 1e-7, where the result is 0"
OVERHANG = "counts as padding the cells that ceil_mode reaches beyond an unpadded input"

BERNOULLI = [
    f"test_bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")
]
DROPOUT = [f"test_training_dropout{kind}" for kind in ("", "_default", "_default_mask", "_mask")]
LOG_SOFTMAX = [
    f"test_logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}"
    for bits in (16, 32, 64)
    for axis in (-1, 0, 1)
    for version in ("", "_ver18")
]
ATTENTION = "test_attention_4d_causal_fp16_expanded"
DFT = ["test_dft_inverse", "test_dft_inverse_opset19"]
POOL = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

EXPECTED_FAILURES = {
    **dict.fromkeys(BERNOULLI + DROPOUT, RANDOM),
    **dict.fromkeys(LOG_SOFTMAX, CANCELS),
    ATTENTION: ROUNDS,
    **dict.fromkeys(DFT, NOISE),
    POOL: OVERHANG,
}
