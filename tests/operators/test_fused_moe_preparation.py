"""Sorting and the weight shuffle, against CK's layouts."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cktune.build.builder import Builder
from cktune.core.params import Problem
from cktune.devices.discovery import open_device
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.operators.fused_moe.definition import OPERATOR
from cktune.operators.fused_moe.sort_and_shuffle import (
    most_tiles,
    sorting_launch,
    sorting_workspaces,
    weight_layout,
)
from cktune.spec.problem import make_problem


@cache
def opened(name):
    chip = open_device(name)
    return chip, LoadedKernels(chip)


def run(device, launches, arrays):
    """What the launches leave in each of `arrays`."""
    chip, program = opened(device)
    addresses = {name: chip.allocate(array.nbytes) for name, array in arrays.items()}
    for name, array in arrays.items():
        chip.upload(addresses[name], array.tobytes())
    with Builder(chip.description.target, host=chip.description.identity.emulated) as builder:
        for launch in launches:
            program.load(launch.kernel, builder.get(launch.kernel))
    chip.launch([program.bind(launch, addresses) for launch in launches])
    after = {n: np.frombuffer(chip.download(addresses[n], a.nbytes), a.dtype) for n, a in arrays.items()}
    for address in addresses.values():
        chip.free(address)
    return after


def sort(device, ids, experts, unit, blocks=None):
    problem = Problem(
        tokens=len(ids), experts=experts, topk=ids.shape[1], global_experts=0, index_dtype="int32"
    )
    arrays = {
        name: np.full(size // 4, -1, np.int32) for name, size in sorting_workspaces(problem, unit).items()
    }
    arrays |= {"topk_ids": ids.astype(np.int32), "topk_weights": np.arange(1, ids.size + 1, dtype=np.float32)}
    launch = sorting_launch(problem, unit, "out", 40_000)
    if blocks:
        grid = (launch.grid[0] - launch.arguments["sorting_blocks"] + blocks,)
        shares = {"sorting_blocks": blocks, "sorted_span": -(-ids.size // blocks)}
        launch = replace(launch, grid=grid, arguments=launch.arguments | shares)
    after = run(device, [launch], arrays | {"out": np.ones(40_016, np.int8)})
    assert np.flatnonzero(after["out"]).tolist() == list(range(40_000, 40_016))
    rows, tokens = after["total_tokens_post_pad"]
    assert tokens == len(ids)
    assert rows <= most_tiles(problem, unit) * unit
    pairs = [(entry & 0xFFFFFF, entry >> 24) for entry in after["sorted_token_ids"][:rows].tolist()]
    weights = after["sorted_weights"][:rows].view(np.float32).tolist()
    return pairs, weights, after["sorted_expert_ids"][: rows // unit].tolist()


def test_sorting_by_example(device):
    pairs, weights, experts = sort(device, np.array([[2, 0], [0, 3], [0, 2]]), experts=4, unit=2)
    assert pairs == [(0, 1), (1, 0), (2, 0), (3, 2), (0, 0), (2, 1), (1, 1), (3, 2)]
    assert weights == [2, 3, 5, 0, 1, 6, 4, 0]
    assert experts == [0, 0, 2, 3]


@pytest.mark.slow
@settings(max_examples=25)
@given(
    tokens=st.sampled_from([1, 7, 65, 300, 2500]),
    experts=st.integers(1, 12) | st.sampled_from([257, 1100]),
    topk=st.integers(1, 4),
    unit=st.sampled_from([16, 48, 128]),
    seed=st.integers(0, 9),
    # So few blocks that each places more pairs than it has threads, as at the largest sizes.
    blocks=st.sampled_from([None, 3]),
)
def test_sorting_is_stable_and_drops_ids_of_no_expert(device, tokens, experts, topk, unit, seed, blocks):
    ids = np.random.default_rng(seed).integers(-1, experts + 1, (tokens, topk))
    expected, owners = [], []
    for expert in range(experts):
        own = list(map(tuple, np.argwhere(ids == expert).tolist()))
        own += [(tokens, topk)] * (-len(own) % unit)
        expected += own
        owners += [expert] * (len(own) // unit)
    weights = [token * topk + slot + 1 if token < tokens else 0 for token, slot in expected]
    assert sort(device, ids, experts, unit, blocks) == (expected, weights, owners)


def test_the_shuffle_is_ck_s_for_a_16x16x32_warp_tile(device):
    problem = make_problem(OPERATOR, dict(zip(OPERATOR.dimensions, (1, 96, 64, 2, 1), strict=True)))
    layout = weight_layout(problem, opened(device)[0].description.target)
    shapes = {"w1": (2 * 128, 96), "w2": (2 * 96, 64)}
    arrays = {name: np.arange(rows * k, dtype=np.uint16) for name, (rows, k) in shapes.items()}
    arrays |= {name: np.zeros(size // 2, np.uint16) for name, size in layout.buffers.items()}
    after = run(device, layout.launches, arrays)
    for name, shape in shapes.items():
        n, k = np.indices(shape)
        offset = (n // 16 * (shape[1] // 32) + k // 32) * 512 + k % 32 // 8 * 128 + n % 16 * 8 + k % 8
        np.testing.assert_array_equal(after[f"{name}_shuffled"][offset.ravel()], arrays[name])


@pytest.mark.parametrize("pipeline", ["fused", "split"])
def test_an_id_of_no_expert_adds_nothing_to_the_output(device, pipeline):
    sizes = dict(zip(OPERATOR.dimensions, (3, 16, 16, 2, 2), strict=True))
    problem = make_problem(OPERATOR, sizes)
    native, target = OPERATOR.implementations[0], opened(device)[0].description.target
    config = native.baseline(problem, target)
    if pipeline == "split":
        config = config.replace(pipeline=pipeline, block_m=16, block_n0=64, block_n1=64, block_k1=128)
    plan = native.plan(problem, config, target)
    tensors = OPERATOR.tensors(problem, target)
    arrays = {name: np.ones(tensor.size, tensor.numpy) for name, tensor in tensors.items()}
    arrays |= {
        name: np.full(size, -1, np.int8) for name, size in {**plan.workspaces, **plan.layout.buffers}.items()
    }
    arrays["topk_ids"] = np.int32([[0, 1], [-1, 1], [2, -1]])
    out = run(device, plan.layout.launches + plan.launches, arrays)["out"].reshape(3, 16)
    # With ones everywhere, gate and up are 16 and an expert gives 16 * silu(16) * 16.
    assert out.astype(np.float32).tolist() == [[8192] * 16, [4096] * 16, [0] * 16]
