"""Gives a `BenchServer` in this process the kernels that a worker would be sent."""

from cktune.bench import harness
from cktune.build.builder import Builder


def load_kernels(server, plan, target):
    with Builder(target, host=True) as builder:
        code = {each: builder.get(each) for each in (*harness.all_kernels(), *plan.kernels)}
    server.load(list(code.values()), {each: item.digest for each, item in code.items()})
