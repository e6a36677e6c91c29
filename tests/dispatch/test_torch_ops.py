"""`call` and prepared layers under torch.compile and torch.export, with real PyTorch."""

import copy
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import cktune
from cktune import InputError
from cktune.dispatch.session import Session
from cktune.operators.registry import BUILT_IN
from cktune.spec.arrays import to_numpy, to_torch
from tests.dispatch.exports import entry, write
from tests.dispatch.test_prepare import assert_mixed, batch, moe, weights

torch = pytest.importorskip("torch")

ROOT = Path(__file__).resolve().parents[2]
RMSNORM = ROOT / "examples/rmsnorm/rmsnorm.py"
BF16 = torch.bfloat16


def on_torch(arrays):
    return {name: to_torch(array) for name, array in arrays.items()}


def random(*shape, dtype=BF16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


CALLS = {
    "smoothquant": lambda rows: {
        "x": random(rows, 64),
        "smscale": random(64, dtype=torch.float32),
        "qy": torch.zeros(rows, 64, dtype=torch.int8),
        "yscale": torch.zeros(rows),
    },
    "topk": lambda rows: {
        "x": random(rows, 16),
        "values": torch.zeros(rows, 2),
        "indices": torch.zeros(rows, 2, dtype=torch.int32),
        "activation": "softmax",
    },
    "rotary": lambda rows: {
        "q": random(rows, 2, 16),
        "k": random(rows, 1, 16),
        "cos": random(32, 8),
        "sin": random(32, 8).flip(0),
        "positions": torch.arange(rows),
    },
    "fused_moe": lambda rows: on_torch(batch(rows) | weights()),
    "gemm": lambda rows: {
        "x": random(rows, 64),
        "w": random(32, 64),
        "out": torch.zeros(rows, 32, dtype=BF16),
    },
    RMSNORM: lambda rows: {
        "x": random(rows, 256),
        "weight": random(256),
        "y": torch.zeros(rows, 256, dtype=BF16),
    },
}
each_operator = pytest.mark.parametrize("name", [*BUILT_IN, RMSNORM], ids=lambda name: Path(name).stem)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    return write(
        tmp_path_factory.mktemp("export") / "best.json",
        entry("smoothquant", "4x64"),
        entry("topk", "4x16x2", activation="softmax"),
        entry("rotary", "4x2x16", kv_heads=1),
        moe(4, pipeline="split"),
        entry("gemm", "4x32x64"),
        entry(RMSNORM, "4x256"),
    )


@pytest.fixture(scope="module")
def tuned(export):
    return cktune.load(export)


@pytest.fixture(scope="module")
def layer(tuned):
    return tuned.prepare("fused_moe", **on_torch(weights()), max_tokens=8)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture(autouse=True)
def _unprepared_calls_may_warn(_no_unexpected_warning):
    warnings.filterwarnings("ignore", ".*lays out its weights on every call")


class Calls(torch.nn.Module):
    """Calls with copies of its inputs, and returns those."""

    def __init__(self, call, **options):
        super().__init__()
        self.call, self.options = call, options

    def forward(self, tensors):
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
        self.call(**tensors, **self.options)
        return tensors


def split(keywords):
    tensors = {name: value for name, value in keywords.items() if isinstance(value, torch.Tensor)}
    return tensors, {name: value for name, value in keywords.items() if name not in tensors}


def module_of(tuned, name):
    return Calls(lambda **keywords: tuned.call(name, **keywords), **split(CALLS[name](1))[1])


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def opcheck(module, tensors):
    """Runs `opcheck` on the very arguments that tracing gives the operator."""
    seen = []

    class Spy(torch.fx.Interpreter):
        def call_function(self, target, arguments, keywords):
            if target is torch.ops.cktune.call.default:
                seen.append(copy.deepcopy(arguments))
            return super().call_function(target, arguments, keywords)

    Spy(torch.export.export(module, (tensors,)).module(check_guards=False)).run(tensors)
    ((read, written, description),) = seen
    # Outputs are compared before and after, and a NaN differs from itself.
    arguments = list(read), [tensor.nan_to_num() for tensor in written], description
    results = torch.library.opcheck(torch.ops.cktune.call, arguments)
    assert len(results) == 4 and set(results.values()) == {"SUCCESS"}


@each_operator
def test_opcheck_passes(tuned, name):
    opcheck(module_of(tuned, name), split(CALLS[name](3))[0])


def test_opcheck_passes_for_a_prepared_layer(layer):
    opcheck(Calls(layer.call), on_torch(batch(3)))


@each_operator
def test_one_whole_graph_serves_any_number_of_rows(tuned, name):
    module = module_of(tuned, name)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (5, 7):
            tensors = split(CALLS[name](rows))[0]
            assert_same(compiled(tensors), module(tensors))


@pytest.mark.slow
def test_inductor_runs_a_router_a_layer_and_rotary_on_views(tuned, layer):
    gate, table = torch.nn.Parameter(random(64, 4)), random(32, 16)

    def block(x, head_dim):
        values, ids = x.new_empty(len(x), 2, dtype=torch.float32), x.new_empty(len(x), 2, dtype=torch.int32)
        tuned.call("topk", x=x @ gate, values=values, indices=ids, activation="softmax")
        layer.call(x=x, topk_ids=ids, topk_weights=values, out=(out := torch.empty_like(x)))
        q, k, _ = out.split([32, 16, 16], -1)
        cos, sin = table.chunk(2, -1)
        tuned.call("rotary", q=q, k=k, cos=cos, sin=sin, positions=torch.arange(len(x)), head_dim=head_dim)
        return out

    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    for tokens in (3, 5):
        assert_same(compiled(random(tokens, 64), 16), block(random(tokens, 64), 16))
    with pytest.raises(InputError, match="tokens=9 is over max_tokens=8"):
        compiled(random(9, 64), 16)


def test_under_capture_only_pytorch_may_allocate_a_workspace(tuned, monkeypatch):
    tensors = batch(3) | weights()
    tuned.call("fused_moe", **tensors)
    monkeypatch.setattr(Session, "capturing", lambda _: True)
    with pytest.raises(InputError, match="NumPy cannot do under graph capture"):
        tuned.call("fused_moe", **tensors)
    tuned.call("fused_moe", **on_torch(tensors := batch(3) | weights()))
    assert_mixed(**tensors)


def exported(layer, strict=False):
    tokens = torch.export.Dim("tokens", max=8)
    shapes = ({name: {0: tokens} for name in batch(3)},)
    return torch.export.export(Calls(layer.call), (on_torch(batch(3)),), dynamic_shapes=shapes, strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_a_layer_exports_with_any_number_of_tokens(layer, strict):
    result = exported(layer, strict).run_decompositions().module()(on_torch(batch(5)))
    assert_mixed(**{name: to_numpy(tensor) for name, tensor in result.items()}, **weights())


NEW_PROCESS = """
import pickle, sys, cktune
from cktune import InputError
from tests.dispatch.test_prepare import assert_mixed, batch, weights
export, other, program, pickled = sys.argv[1:]
early = cktune.load(other)
assert "torch" not in sys.modules
import torch
from cktune.spec.arrays import to_numpy, to_torch

def check(run):
    tensors = {name: to_torch(array) for name, array in batch(4).items()}
    assert_mixed(**{name: to_numpy(each) for name, each in (run(tensors) or tensors).items()}, **weights())

# An export that was loaded before PyTorch was imported compiles too.
x = torch.arange(16).bfloat16()[None]
values, indices = torch.zeros(1, 2), torch.zeros(1, 2, dtype=torch.int32)
route = lambda: early.call("topk", x=x, values=values, indices=indices)
torch.compile(route, fullgraph=True, backend="aot_eager")()
assert indices.tolist() == [[15, 14]]

module = torch.export.load(program).module()
try:
    check(module)
    sys.exit("It ran without its export.")
except InputError as error:
    assert "cktune.load" in str(error)
cktune.load(export)
check(module)
layer = pickle.load(open(pickled, "rb"))
check(lambda tensors: layer.call(**tensors))
"""


@pytest.mark.slow
def test_a_new_process_runs_a_saved_program_and_a_pickled_layer(export, layer, tmp_path):
    torch.export.save(exported(layer), tmp_path / "layer.pt2")
    (tmp_path / "layer.pickle").write_bytes(pickle.dumps(layer))
    (tmp_path / "moved.json").write_text(export.read_text())
    write(tmp_path / "other.json", entry("topk", "4x16x2"))
    files = [tmp_path / name for name in ("moved.json", "other.json", "layer.pt2", "layer.pickle")]
    done = subprocess.run(
        [sys.executable, "-c", NEW_PROCESS, *files], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
