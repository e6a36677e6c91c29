"""The cpu device shows a kernel that uses LDS which it never wrote, or which is not its own."""

import pytest

from tests.bench.planted import plant

CLEAR = "lds.groups_listed = 0;"
FILTER = {"pipeline": "filter", "block_size": 128, "issues_per_step": 4, "groups_per_thread": 4}


@pytest.mark.parametrize(
    ("right", "wrong", "reason"),
    [
        # The unwritten entry names no group while it holds poison.
        (CLEAR, "lds.groups_listed = 1;", "values["),
        ("lds.buckets[i] = 0;", ";", "values["),
        (CLEAR, CLEAR + "((volatile u32*)&lds)[-1] = 0;", "outside a variable in LDS"),
        (CLEAR, CLEAR + "*(volatile u32*)(&lds + 1) = 0;", "outside a variable in LDS"),
        (CLEAR, CLEAR + "dynamic_shared<u32>()[-1] = 0;", "before the start of dynamic LDS"),
    ],
)
def test_a_fault_in_the_use_of_lds_is_caught(check, tmp_path, right, wrong, reason):
    operator = plant(tmp_path, right, wrong, "filter.hpp", "topk")
    config = operator.implementations[0].config(**FILTER)
    params = {name: [value] for name, value in config.items()}
    (result,) = (r for r in check(operator, "cpu", sizes=["1x4096x8"], params=params) if r.config == config)
    assert result.status in ("wrong", "edge", "launch_error")
    assert reason in result.reason


def test_an_index_read_before_it_is_written_is_caught_though_zero_and_minus_one_are_harmless(check, tmp_path):
    operator = plant(tmp_path, ").token;", ").token + max(shared<i32>(), 0);", "gate_up.hpp", "fused_moe")
    config = operator.implementations[0].config(
        block_m=16, block_n0=64, block_k0=64, block_n1=64, block_k1=64
    )
    results = check(operator, "cpu", sizes=["1x64x64x4x2"], params={key: [v] for key, v in config.items()})
    assert [result.status for result in results if result.config == config] == ["wrong"]
