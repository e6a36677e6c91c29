"""smoothquant with a fault planted in a copy of its real source."""

import shutil
from dataclasses import replace

from cktune.operators.smoothquant.definition import Smoothquant
from cktune.operators.smoothquant.native import Native
from cktune.store.files import KERNELS


class Planted(Native):
    def __init__(self, source):
        self.source = source

    def plan(self, problem, config, target):
        plan = super().plan(problem, config, target)
        return replace(plan, launches=(replace(plan.launches[0], source=self.source),))


def plant(folder, right, wrong, file="smoothquant.hip"):
    """A header beside the kernel takes the place of the library's."""
    shutil.copy(KERNELS / "smoothquant/smoothquant.hip", folder)
    shutil.copytree(KERNELS / "include/tile", folder / "tile")
    text = (folder / file).read_text()
    assert right in text
    (folder / file).write_text(text.replace(right, wrong))
    operator = Smoothquant()
    operator.implementations = (Planted(folder / "smoothquant.hip"),)
    return operator
