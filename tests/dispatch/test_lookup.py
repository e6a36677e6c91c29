import warnings
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cktune
from cktune import CktuneWarning, InputError
from cktune.core.best import Best, Unsolved
from cktune.devices.targets import find_target
from cktune.operators.registry import BUILT_IN, find_operator, implementation_of
from cktune.search.covering_sample import covering_sample
from cktune.spec.problem import make_problem
from cktune.store.best import dump_best
from cktune.workloads.selection import Selection
from tests.dispatch.exports import CPU, MI300X, RADEON, entry, stale, write

SQ = "smoothquant"


def marked(size, mark, **more):
    """An entry that can be told by its repeat_m."""
    return entry(SQ, size, {"repeat_m": mark}, **more)


def test_a_size_at_which_every_config_failed_gets_no_neighbour_s(tmp_path):
    failed = Unsolved(SQ, "native", CPU, marked("32x1024", 2).problem)
    (tmp_path / "best.json").write_text(dump_best(Best(entries=(marked("16x1024", 2),), unsolved=(failed,))))
    tuned = cktune.load(tmp_path / "best.json")
    assert tuned.config(SQ, m=31, n=1024)["repeat_m"] == 2
    with pytest.raises(InputError, match="No config passed for smoothquant m=32"):
        tuned.config(SQ, m=32, n=1024)


@pytest.mark.parametrize(("m", "mark"), [(1, 2), (16, 2), (63, 2), (64, 3), (256, 3), (900, 3), (10**6, 4)])
def test_the_nearest_size_serves(loaded, m, mark):
    tuned = loaded(marked("16x1024", 2), marked("256x1024", 3), marked("4096x1024", 4))
    assert tuned.config(SQ, m=m, n=1024).repeat_m == mark


@pytest.mark.parametrize(
    ("m", "tuned_at"),
    [(16, 16), (17, 16), (45, 16), (46, 128), (128, 128), (129, 192), (192, 192), (193, 256), (257, 256)],
)
def test_gemm_rounds_its_rows_up_by_less_than_a_doubling(loaded, m, tuned_at):
    tuned = loaded(*(entry("gemm", f"{rows}x256x256", {"group_m": rows}) for rows in (16, 128, 192, 256)))
    assert tuned.config("gemm", m=m, n=256, k=256).group_m == tuned_at


def test_gemm_does_not_round_up_to_another_width(loaded):
    sizes = {36: "36x128x128", 234: "234x128x128", 100: "100x160x128"}
    tuned = loaded(*(entry("gemm", size, {"group_m": rows}) for rows, size in sizes.items()))
    assert tuned.config("gemm", m=90, n=128, k=128).group_m == 36


def test_width_counts_for_more_than_rows(loaded):
    assert loaded(marked("64x2048", 2), marked("512x1024", 3)).config(SQ, m=64, n=1024).repeat_m == 3


def test_a_nearer_config_that_is_invalid_is_passed_over(loaded):
    tuned = loaded(marked("64x1024", 2), marked("64x4096", 3))
    assert tuned.config(SQ, m=64, n=1032).repeat_m == 3


def test_strides_and_routing_hide_no_entry_but_bear_on_validity(loaded):
    moe = entry("fused_moe", "8x64x32x4x2", routing="skewed")
    tuned = loaded(marked("64x1024", 2, x_stride=2048), moe)
    assert tuned.config(SQ, m=64, n=1024).repeat_m == 2
    assert tuned.config(SQ, m=64, n=1024, x_stride=3072).repeat_m == 2
    assert tuned.config("fused_moe", tokens=8, hidden=64, intermediate=32, experts=4, topk=2) == moe.config
    with pytest.warns(CktuneWarning, match="baseline"):
        assert tuned.config(SQ, m=64, n=1024, x_stride=1025).vector_n == 1


def test_a_matching_hint_decides_between_equals(loaded):
    tuned = loaded(marked("64x1024", 2), marked("64x1024", 3, x_stride=2048))
    assert [tuned.config(SQ, m=64, n=1024, x_stride=stride).repeat_m for stride in (1024, 2048)] == [2, 3]


@pytest.mark.parametrize("other", [{"dtype": "fp16"}, {"out": "fp8"}, {"n": 2048}])
def test_without_a_fit_it_is_the_baseline_with_a_warning_or_an_error(loaded, other):
    asked = {"m": 64, "n": 1024, **other}
    with pytest.warns(CktuneWarning, match="baseline"):
        assert loaded(marked("64x1024", 2)).config(SQ, **asked).repeat_m == 1
    with pytest.raises(InputError, match="has no config for smoothquant m=64"):
        loaded(marked("64x1024", 2), strict=True).config(SQ, **asked)


@pytest.mark.parametrize("held", [{"rounding": "nearest"}, {"dtype": "fp16"}])
def test_an_omitted_option_that_contradicts_the_export_is_an_error(loaded, held):
    ((name, value),) = held.items()
    tuned = loaded(marked("64x1024", 2, **held))
    with pytest.raises(InputError, match=f"only with {name}={value}"):
        tuned.config(SQ, m=64, n=1024)
    assert tuned.config(SQ, m=64, n=1024, **held).repeat_m == 2
    assert loaded(marked("64x1024", 2, **held), marked("8x1024", 3)).config(SQ, m=64, n=1024).repeat_m == 3


def test_devices_are_never_mixed(loaded):
    entries = marked("64x1024", 2), marked("8x1024", 3, device=MI300X), marked("8x1024", 4, device=RADEON)
    for device, mark in {"cpu": 2, "gfx942": 3, MI300X.label: 3, "hip:gfx1100": 4}.items():
        assert loaded(*entries, device=device).config(SQ, m=64, n=1024).repeat_m == mark
    for device in (None, "hip"):
        with pytest.raises(InputError, match=f"device= one of: .*{RADEON.label}"):
            loaded(*entries, device=device).config(SQ, m=64, n=1024)
    for device in ("hip", "gfx942"):
        with pytest.raises(InputError, match=f"nothing for the device.*{CPU.label}"):
            loaded(entries[0], device=device)


def test_several_providers_need_one_named(loaded):
    native = marked("64x1024", 2, device=MI300X)
    ck = implementation_of(find_operator(SQ), "ck")
    config = ck.baseline(native.problem, find_target("gfx942"))
    theirs = replace(native, provider="ck", config=config)
    with pytest.raises(InputError, match="provider= one of: native, ck"):
        loaded(native, theirs).config(SQ, m=64, n=1024)
    assert loaded(native, theirs, provider="native").config(SQ, m=64, n=1024) == native.config
    # Where CK is installed, its sources are not the ones that this entry names.
    with warnings.catch_warnings(action="ignore"):
        assert loaded(native, theirs, provider="ck").config(SQ, m=100, n=1024) == config


def test_doubts_about_an_entry_reach_the_caller(loaded):
    with pytest.warns(CktuneWarning, match="source of smoothquant has changed"):
        assert loaded(stale(marked("64x1024", 2))).config(SQ, m=64, n=1024).repeat_m == 2
    with pytest.warns(CktuneWarning, match="busy device"):
        loaded(replace(marked("64x1024", 2), warnings=("A busy device.",))).config(SQ, m=64, n=1024)


def test_an_export_whose_whole_numbers_became_floats_reads_the_same(loaded):
    plain = marked("64x1024", 2)
    floats = {
        part: type(values)({name: float(v) if type(v) is int else v for name, v in values.items()})
        for part, values in {"problem": plain.problem, "config": plain.config}.items()
    }
    assert repr(loaded(replace(plain, **floats)).config(SQ, m=64, n=1024)) == repr(plain.config)


def test_an_entry_that_the_operator_no_longer_takes_is_left_out(loaded):
    near = marked("64x1024", 2)
    tuned = loaded(replace(near, config=near.config.replace(cache_hint="int; evil")), marked("8x1024", 3))
    with pytest.warns(CktuneWarning, match="does not fit today's smoothquant"):
        assert tuned.config(SQ, m=64, n=1024).repeat_m == 3


@pytest.mark.parametrize(
    ("name", "asked", "message"),
    [
        (SQ, {"m": 4}, "needs n"),
        (SQ, {"m": 4, "n": 0}, "n must be a whole number"),
        (SQ, {"m": 4, "n": 8, "roundng": "nearest"}, "Did you mean 'rounding'"),
        ("smoothqant", {}, "Did you mean 'smoothquant'"),
    ],
)
def test_a_bad_question_is_named(loaded, name, asked, message):
    with pytest.raises(InputError, match=message):
        loaded(marked("64x1024", 2)).config(name, **asked)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Every operator at its check sizes, each with some config of its sweep."""
    entries = []
    for name in BUILT_IN:
        operator = find_operator(name)
        for seed, size in enumerate(operator.check_sizes[:5]):
            selection = Selection(operator, [size])
            configs = selection.spaces[0].choose(selection.problems()[0], find_target("gfx942")).configs
            entries.append(entry(name, size, covering_sample(configs, 3, seed)[-1], device=MI300X))
    return entries, cktune.load(write(tmp_path_factory.mktemp("varied") / "best.json", *entries))


def test_export_then_load_changes_nothing(varied):
    entries, tuned = varied
    assert [tuned.config(e.operator, **e.problem) for e in entries] == [e.config for e in entries]


WIDTH = st.integers(1, 9000) | st.integers(1, 600).map(lambda n: 16 * n)
SIZES = {
    SQ: (WIDTH,),
    "topk": (st.integers(16, 5000), st.integers(1, 16)),
    "rotary": (st.integers(1, 130), st.integers(1, 150).map(lambda n: 2 * n)),
    "fused_moe": (*[st.integers(1, 500).map(lambda n: 16 * n)] * 2, st.integers(8, 300), st.integers(1, 8)),
    "gemm": (st.integers(1, 2000).map(lambda n: 8 * n),) * 2,
}


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(BUILT_IN), st.integers(1, 10**5), st.integers(0, 9), st.data())
def test_config_is_always_valid(varied, name, rows, gap, data):
    operator = find_operator(name)
    size = dict(zip(operator.dimensions, (rows, *map(data.draw, SIZES[name])), strict=True))
    dense = make_problem(operator, size)
    strides = {key: value + gap for key, value in dense.items() if key.endswith("_stride") and value}
    with warnings.catch_warnings(action="ignore"):
        config = varied[1].config(name, **size, **strides)
    assert not operator.implementations[0].invalid(dense.replace(**strides), config, find_target("gfx942"))
