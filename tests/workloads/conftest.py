import json

import pytest

from cktune.operators.registry import BUILT_IN, find_operator
from cktune.spec.problem import describe
from cktune.workloads.models.select import select_for_model
from cktune.workloads.selection import Selection, assumptions


@pytest.fixture
def derive(tmp_path):
    def run(document, operator=None, tp=1, tokens=("3",), ep=1, **selection):
        text = document if isinstance(document, str) else json.dumps(document)
        (tmp_path / "config.json").write_text(text, encoding="utf-8-sig")
        selections = [
            Selection(find_operator(name), **selection) for name in ([operator] if operator else BUILT_IN)
        ]
        found = select_for_model(selections, tmp_path, tokens, tp, named=bool(operator), expert_ranks=ep)
        labels = [
            f"{s.operator.name} {describe(s.operator, p)}" for s in found.selections for p in s.problems()
        ]
        return labels, "\n".join(found.lines)

    return run


@pytest.fixture
def problems(tmp_path):
    """Returns a model's problems by operator, and what was assumed."""

    def run(document, operator=None, tokens=3, tp=1, ep=1, **selection):
        (tmp_path / "config.json").write_text(document if isinstance(document, str) else json.dumps(document))
        names = [operator] if operator else BUILT_IN
        selections = [Selection(find_operator(name), **selection) for name in names]
        found = select_for_model(
            selections, tmp_path, [str(tokens)], tp, named=bool(operator), expert_ranks=ep
        )
        return {s.operator.name: s.problems() for s in found.selections}, assumptions(found.selections)

    return run
