"""A built-in operator with a fault planted in a copy of its real source."""

import copy
import shutil
from dataclasses import replace
from functools import partial

from cktune.operators.registry import find_operator
from cktune.store.files import KERNELS


def plant(folder, right, wrong, file=None, name="smoothquant"):
    """`file` defaults to the operator's one that has `right`. A header beside it replaces the library's."""
    shutil.copytree(KERNELS / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.hsaco"))
    shutil.copytree(KERNELS / "include/tile", folder / "tile")
    if file is None:
        (file,) = (path.name for path in folder.glob("*.h?p") if right in path.read_text())
    text = (folder / file).read_text()
    assert right in text
    (folder / file).write_text(text.replace(right, wrong))
    operator = copy.copy(find_operator(name))
    native = copy.copy(operator.implementations[0])
    native.plan = partial(plan_from, folder, operator.implementations[0])
    operator.implementations = (native,)
    return operator


def plan_from(folder, native, *arguments):
    def moved(steps):
        launches = tuple(replace(each, source=folder / each.source.name) for each in steps.launches)
        return replace(steps, launches=launches)

    plan = native.plan(*arguments)
    return replace(moved(plan), layout=plan.layout and moved(plan.layout))
