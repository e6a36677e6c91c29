"""Each of these kernels would win a careless tuner's race."""

import pytest

from tests.bench.planted import plant

STORE = "rows.store(rows.out, quantise(y, by));"
LAST = "if (rows.first == 0 && thread_id() == 0) "
OUT = "out = window<D, C::pad_n>(a.qy + head, a.m, body, a.y_stride, first);"
IN = "in = window<D, C::pad_n>(a.x + head, a.m, body, a.x_stride, first);"
SMSCALE = "smscale = row_window<D, C::pad_n>(a.smscale, body);"

FAULTS = {
    "no write": (STORE, "", "wrong", "qy[0, 0] is -128"),
    "no scale": ("store_per_row<D>(a.yscale, a.m, row, scales);", "", "wrong", "yscale[0] is nan"),
    "a skipped tail": (OUT, OUT.replace("body,", "body - 8,"), "wrong", "qy[0, 1992]"),
    "a skipped last row": (OUT, OUT.replace("a.m,", "a.m - 1,"), "wrong", "qy[299, 0]"),
    "one wrong element": (STORE, STORE + LAST + "a.qy[3] ^= 2;", "wrong", "(1 of 600,000 wrong)"),
    "a write past the end": (
        STORE,
        STORE + LAST + "a.qy[a.m * a.y_stride] = 1;",
        "wrong",
        "past the end of qy",
    ),
    "a write before the start": (
        STORE,
        STORE + LAST + "a.yscale[-1] = 1;",
        "wrong",
        "before the start of yscale",
    ),
    "a write into a gap": (OUT, OUT.replace("body,", "body + 8,"), "wrong", "gap after row 0 of qy"),
    "a read from a gap": (
        SMSCALE,
        SMSCALE + "smscale.cols_left += 8; in.cols_left += 8;",
        "wrong",
        # The cpu device stops the read. On a GPU it shows in what is computed from it.
        "gap after row 0 of x|qy[0, ",
    ),
    "a changed input": (STORE, STORE + LAST + "((typename C::X*)a.x)[0].bits ^= 1;", "wrong", ""),
    "the wrong rounding": (
        "? Round::nearest : Round::truncate",
        "? Round::truncate : Round::nearest",
        "wrong",
        "qy[",
    ),
    "the wrong row": (IN, IN.replace("first);", "first % 256);"), "wrong", "qy[256, "),
    "a wrong scale for zero rows": (
        "tiny ? scale *",
        "scale == 0 ? 1 : tiny ? scale *",
        "edge",
        "zero",
    ),
    "a NaN that spreads": (
        STORE,
        STORE
        + "if (rows.first == 1 && to_float(a.x[0]) != 0 && thread_id() == 0) for (int j = 0; j < a.n; ++j)"
        " if (to_float(a.x[j]) != to_float(a.x[j])) a.yscale[1] = 0;",
        "edge",
        "with NaN and infinities, yscale[1]",
    ),
    "a compile error": (STORE, "no_such_function();", "compile_error", "no_such_function"),
}
SELECTION = {"sizes": ["300x2000"], "options": {"x_stride": 2016, "y_stride": 2032}, "max_configs": 1}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails(check, device, tmp_path, fault):
    right, wrong, status, reason = FAULTS[fault]
    (result,) = check(plant(tmp_path, right, wrong), device, **SELECTION)
    assert result.status == status
    assert any(part in result.reason for part in reason.split("|"))


def test_the_copy_passes_without_a_fault(passes, device, tmp_path):
    passes(plant(tmp_path, STORE, STORE), device, **SELECTION)


def test_truncation_fails_where_nearest_was_asked_for(check, device, tmp_path):
    operator = plant(tmp_path, "? Round::nearest :", "? Round::truncate :")
    (result,) = check(operator, device, sizes=["3x64"], options={"rounding": "nearest"}, max_configs=1)
    assert result.status == "wrong"


def test_an_earlier_config_s_output_hides_no_gap(check, device, tmp_path):
    operator = plant(tmp_path, STORE, f"if constexpr (!C::max3) {STORE}")
    params = {"max3": [True], "two_pass": [False], "recompute": [False]}
    results = check(operator, device, sizes=["3x2000"], params=params, max_configs=2)
    assert [result.status for result in results] == ["ok", "wrong"]


def test_a_config_that_ruins_the_input_does_not_fail_the_next(check, device, tmp_path):
    operator = plant(tmp_path, STORE, STORE + "if (!C::max3) ((float*)a.smscale)[thread_id()] = 9;")
    results = check(operator, device, sizes=["1x2000"], params={"max3": [True]}, max_configs=2)
    assert [result.status for result in results] == ["wrong", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_a_missing_barrier_fails_every_time(check, tmp_path, arch):
    before_reading = "= partial[r];\n        block_sync();"
    operator = plant(tmp_path, before_reading, "= partial[r]; wave_sync();", "tile/reduce.hpp")
    (result,) = check(operator, f"cpu:{arch}", **SELECTION)
    assert result.status == "wrong"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planted", "reason"),
    [
        ("if (thread_id() < 64) block_sync();", "never reach a barrier"),
        ("if (thread_id() % 2) block_sync();", "never reach a barrier"),
        ("if (thread_id() % 2) shuffle_xor<1>(0);", "only some lanes"),
        ("Vector<typename C::X, 8>::load(a.x + 1);", "misaligned"),
    ],
)
def test_what_is_undefined_on_a_gpu_is_an_error_on_the_cpu(check, tmp_path, planted, reason):
    (result,) = check(plant(tmp_path, STORE, STORE + planted), "cpu", **SELECTION)
    assert result.status == "launch_error"
    assert reason in result.reason
