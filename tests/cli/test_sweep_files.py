from pathlib import Path

import pytest

from cktune.core.errors import InputError
from cktune.devices.targets import find_target
from cktune.operators.registry import BUILT_IN, find_operator
from cktune.workloads.selection import Selection

SAMPLE = Path(__file__).parents[1] / "data/formats/sweep-v1.toml"


def configs(path, arch="gfx942", **selection):
    chosen = Selection(find_operator("smoothquant"), sweep=path, **selection)
    ((choice,),) = (
        by_space.values() for by_space in chosen.choices(chosen.problems(), find_target(arch)).values()
    )
    return [(c.thread_per_block_n, c.repeat_n, c.vector_n, c.two_pass) for c in choice.configs]


def test_a_sweep_is_the_baseline_and_the_union_of_its_products():
    baseline, shared = (128, 1, 8, False), [(128, 1, 8, False), (64, 2, 8, False), (128, 2, 8, False)]
    assert configs(SAMPLE) == [baseline, *shared, (256, 1, 2, True)]
    assert configs(SAMPLE, "gfx1100") == [baseline, *shared, (32, 4, 8, False)]


def test_a_parameter_flag_replaces_values_in_every_product():
    assert configs(SAMPLE, params={"repeat_n": ["4"]})[1:] == [
        (64, 4, 8, False),
        (128, 4, 8, False),
        (256, 4, 2, True),
    ]


@pytest.mark.parametrize(
    "condition",
    [
        'for-options = { out = ["fp8", "fp8_ocp"], dtype = "fp16", smooth = false }',
        'for_options.out = "FP8"\nfor_options.dtype = "float16"\nfor_options.smooth = 0',
    ],
)
def test_a_space_may_be_for_some_options_only(tmp_path, condition):
    (tmp_path / "sweep.toml").write_text(f"[[space]]\nrepeat_n = 2\n[[space]]\nrepeat_n = 4\n{condition}")

    def repeats(dtype, **options):
        chosen = Selection(
            find_operator("smoothquant"), ["8x8192"], dtype, options, sweep=tmp_path / "sweep.toml"
        )
        space = chosen.spaces[0]
        return [p.values["repeat_n"] for p in space.products_for(find_target("gfx942"), *chosen.problems())]

    assert repeats("fp16", out="fp8", smooth=False) == [(2,), (4,)]
    assert repeats("bf16", out="fp8", smooth=False) == repeats("fp16", out="fp8") == [(2,)]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace(b"[64, 128]", b'["64", 128.0]').replace(b"true", b'"True"'),
    ],
)
def test_a_file_as_editors_save_it_reads_the_same(tmp_path, saved):
    (tmp_path / "sweep.toml").write_bytes(saved(SAMPLE.read_bytes()))
    assert configs(tmp_path / "sweep.toml") == configs(SAMPLE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", r"no \[\[space\]\]"),
        ("[space]\nrepeat_n = 1", "double brackets"),
        ("repeat_n = [1]", r"under \[\[space\]\]"),
        ("[[spaces]]", "Did you mean 'space'"),
        ("[[space]]\nrepeatn = [1]", "Did you mean 'repeat_n'"),
        ("[[space]]\nrepeat_n = []", "no values"),
        ("[[space]]\nrepeat_n = [0]", "whole number"),
        ("[[space]]\nrepeat_n = [true]", "whole number"),
        ("[[space]]\nrepeat_n = [[1]]", "space.0.repeat_n"),
        ("[[space]]\nrepeat_n = [1,", "not valid TOML"),
        ("[[space]]\nrepeat_n =\u00a0[1]", r"line 2.*repeat_n =\\xa0"),
        ("[[space]]\nfor-options.out = 'fp-8'", "sweep.toml.*Did you mean 'fp8'"),
        ("[[space]]\nfor-options.m = 32", "option 'm'"),
        ("[[space]]\nfor-options.out = []", "gives out no values"),
        ("[[space]]\nfor-options = 'fp8'", "space.0.for-options.*dictionary"),
        ("[[space]]\nsizes = ['1x1']", "above the first"),
        ("[[space]]\nthread_per_block_n = 48", "no valid config.*times a power of two"),
        ("[[space]]\ntargets = 'gfx12*'", r"no \[\[space\]\] is for this target"),
        (
            "[[space]]\n" + "\n".join(f"repeat_{axis} = {list(range(1, 9000))}" for axis in "mn"),
            "the limit is",
        ),
        ("#" * 2**21, "limit of 1 MiB"),
        ("[[space]]".encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_names_its_cause(tmp_path, text, cause):
    (tmp_path / "sweep.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InputError, match=cause):
        configs(tmp_path / "sweep.toml")


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_operator_ships_a_wider_sweep(name):
    def count(sweep):
        selection = Selection(find_operator(name), sweep=sweep)
        return len(selection.spaces[0].choose(selection.problems()[-1], find_target("gfx942")).configs)

    assert count("wide") > 2 * count(None)
