import pytest
from hypothesis import given
from hypothesis import strategies as st

from cktune.api.durations import read_seconds
from cktune.cli.app import spread_sizes
from cktune.core.errors import InputError
from cktune.spec.sizes import parse_sizes


def parse(*words):
    return [(size["m"], size["n"]) for size in parse_sizes(words, ("m", "n"))]


@pytest.mark.parametrize(
    "word",
    [
        "128x4096",
        "128X4k",
        "128×4K",
        "128*4096",
        " 128 x 4096 ",
        "m=128,n=4096",
        "N=4k, M = 128",
        "128x4096,",
    ],
)
def test_spellings_of_one_size(word):
    assert parse(word) == [(128, 4096)]


def test_commas_separate_sizes_and_repeats_fall_away():
    assert parse("1x2,3x4", "1x2", "5x6 7x8") == [(1, 2), (3, 4), (5, 6), (7, 8)]


def test_ranges_double_include_both_ends_and_multiply():
    assert [m for m, _ in parse("1..3000x8192")] == [2**i for i in range(12)] + [3000]
    assert parse("m=3..12,n=1k..2k") == [(m, n) for m in (3, 6, 12) for n in (1024, 2048)]
    assert parse("5..5x1") == [(5, 1)]


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("0x64", "m must be a whole number from 1"),
        ("4x-64", "n must be a whole number"),
        ("64", "needs 2: m x n"),
        ("64x", "n must be"),
        ("1x2x3", "has 3 dimensions"),
        ("1.5x64", "m must be"),
        ("4.096x64", "m must be"),
        ("1.000x64", "m must be"),
        ("64x4,096", "thousands"),
        ("m=4", "lacks n"),
        ("m=4,nn=3", "Did you mean 'n'"),
        ("m=4,m=5,n=1", "m twice"),
        ("8..2x4", "runs backwards"),
        ("9" * 5000 + "x4", "m must be"),
        ("", "No size"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_size_names_its_cause(word, cause):
    with pytest.raises(InputError, match=cause):
        parse(word)


def test_too_many_sizes_are_refused_before_they_are_made():
    with pytest.raises(InputError, match="limit is 10,000"):
        parse_sizes(["x".join(["1..2000000000"] * 9)], "abcdefghi")


@given(st.text("0123456789xk.,= mn-×²٣", max_size=20))
def test_any_word_gives_positive_sizes_or_an_input_error(word):
    try:
        assert min(map(min, parse(word))) >= 1
    except InputError as error:
        assert str(error).endswith(".")


def test_sizes_takes_every_word_up_to_the_next_flag():
    words = spread_sizes(["run", "op", "--sizes", "1x2", "-3x4", "-P", "a=1", "--sizes=5x6", "7x8"])
    assert " ".join(words) == "run op --sizes 1x2 --sizes -3x4 -P a=1 --sizes=5x6 --sizes 7x8"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("5m", 300), ("1.5h", 5400), ("1h 30min", 5400), ("250ms", 0.25), (2.5, 2.5)],
)
def test_durations(text, seconds):
    assert read_seconds("--budget", text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5s", "soon", "1h30", "1:30", "nan", "1,5h", "9999h"])
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(InputError, match="--budget"):
        read_seconds("--budget", text)
