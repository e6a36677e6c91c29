"""Results that were stored before an option existed mean its default."""

import pytest

from cktune.operators.registry import BUILT_IN, find_operator
from cktune.spec.problem import make_problem
from cktune.store.added_options import ADDED_OPTIONS
from cktune.store.best import read_best
from cktune.store.reader import read_results
from tests.released.samples import SAMPLES


def as_made_today(stored):
    operator = find_operator(stored.operator)
    options = {
        name: value for name, value in stored.problem.items() if name not in (*operator.dimensions, "dtype")
    }
    return make_problem(operator, stored.problem, stored.problem.dtype, options)


@pytest.mark.parametrize("name", ADDED_OPTIONS)
def test_the_added_options_have_the_operator_s_defaults(name):
    defaults = {option.name: option.default for option in find_operator(name).options}
    assert ADDED_OPTIONS[name].items() <= defaults.items()


def test_every_released_problem_equals_today_s():
    entries = read_best(SAMPLES / "best.json").entries
    studies = [history.study for history in read_results(SAMPLES / "results").histories.values()]
    for stored in (entries, studies):
        built_in = [each for each in stored if each.operator in BUILT_IN]
        assert {each.operator for each in built_in} == set(BUILT_IN) - {"gemm"}
        assert [each.problem for each in built_in] == list(map(as_made_today, built_in))
    assert '"group"' not in (SAMPLES / "best.json").read_text()
