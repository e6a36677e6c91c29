"""Runs the manual's Python fragments, which use the reader's tensors and model, on small ones."""

import textwrap
from functools import partial
from pathlib import Path

import pytest

import cktune
from tests.dispatch.exports import entry, write
from tests.dispatch.test_prepare import SMALL, assert_mixed, batch, moe, weights
from tests.test_docs import FENCE, PAGES, indented_blocks, name_of

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from cktune.spec.arrays import to_numpy, to_torch  # noqa: E402
from tests.dispatch import test_quantized_prepare as quantized  # noqa: E402
from tests.dispatch.test_apply import tiny  # noqa: E402
from tests.dispatch.test_torch_ops import exported, on_torch, random  # noqa: E402

pytestmark = pytest.mark.slow

ROUTER = {"activation": "softmax", "renormalize": True}
FP8 = torch.float8_e4m3fn


def fragments():
    for page in PAGES:
        fenced = [text for _, mark, text in FENCE.findall(page.read_text()) if mark == "torch"]
        indented = [textwrap.dedent(text) for text in indented_blocks(page) if "tuned." in text]
        yield from (pytest.param(text, id=name_of(page)) for text in fenced + indented)


def load(*entries):
    return cktune.load(write(Path("best.json"), *entries))


def views_of_qkv(run):
    qkv, table = torch.ones(2, 40 * 128).bfloat16(), torch.full((2, 128), 2).bfloat16()
    tuned = load(entry("rotary", "2x32x128", kv_heads=4))
    names = run(tuned=tuned, qkv=qkv, table=table, positions=torch.arange(2))
    assert [names[name].unique().tolist() for name in "qkv"] == [[0, 4], [0, 4], [1]]


def latent_attention(run):
    q, kv, table = (torch.ones(shape).bfloat16() for shape in ((2, 3, 192), (2, 576), (2, 32)))
    tuned = load(entry("rotary", "2x3x64", kv_heads=1, style="interleaved"))
    run(tuned=tuned, q=q, kv=kv, cos=table, sin=table, positions=torch.arange(2))
    assert q[1, 2].tolist() == [1] * 128 + [0, 2] * 32 and kv[1].tolist() == [1] * 512 + [0, 2] * 32


def router_and_experts(run):
    tuned, given = load(moe(4, pipeline="split"), entry("topk", "4x4x2", **ROUTER)), batch(3)
    x, ids, shares, out = map(to_torch, given.values())
    run(tuned=tuned, logits=random(3, 4), x=x, ids=ids, weights=shares, out=out, **on_torch(weights()))
    assert_mixed(given["x"], *weights().values(), *map(to_numpy, (ids, shares, out)))


def quantised_experts(run):
    held, _ = quantized.weights(quantized.fp8(lambda e, n, k: (e, n // 128, k // 128)))
    w1, s1, w2, s2 = map(to_torch, held.values())
    tuned = load(best := quantized.moe(quant="fp8_block"))
    assert run(tuned=tuned, w1=w1, s1=s1, w2=w2, s2=s2)["experts"].config(tokens=4) == best.config


def linear_layer(run):
    qy, out = torch.ones(4, 128).to(torch.float8_e4m3fnuz), torch.zeros(4, 128).bfloat16()
    held = {"w": torch.ones(128, 128).to(FP8), "w_scale": torch.ones(1, 1)}
    run(
        tuned=load(entry("gemm", "4x128x128", quant="fp8_block")),
        qy=qy,
        yscale=torch.ones(4, 1),
        out=out,
        **held,
    )
    assert (out == 128).all()


def applied_model(run):
    load(moe(4, pipeline="split"))
    run(model=(model := tiny()))
    assert not any(".experts." in name for name, _ in model.named_parameters())


def compiled_block(run):
    load(entry("fused_moe", "4x64x32x8x8", SMALL | {"pipeline": "split"}), entry("topk", "4x8x8", **ROUTER))
    block = run(cktune=cktune, torch=torch, w1=random(8, 64, 64), w2=random(8, 64, 32), gate=random(64, 8))[
        "block"
    ]
    with torch.compiler.set_stance("force_eager"):
        expected = block(random(3, 64))
    # Inductor takes long, and tests/dispatch/test_torch_ops.py covers it.
    with torch.compiler.set_stance(force_backend="aot_eager"):
        assert expected.any() and torch.equal(block(random(3, 64)), expected)


def saved_program(run):
    layer = load(moe(4, pipeline="split")).prepare("fused_moe", **on_torch(weights()), max_tokens=8)
    torch.export.save(exported(layer), "model.pt2")
    result = run()["program"].module()(on_torch(batch(5)))
    assert_mixed(**{name: to_numpy(tensor) for name, tensor in result.items()}, **weights())


# The first key that a fragment holds picks its case.
CASES = {
    "qkv.split": views_of_qkv,
    "kv[..., 512:]": latent_attention,
    "@torch.compile": compiled_block,
    "w1_scale": quantised_experts,
    "experts.call": router_and_experts,
    'prepare("gemm"': linear_layer,
    ".apply(model)": applied_model,
    "export.load": saved_program,
}


def execute(fragment, **names):
    exec(fragment, names)
    return names


@pytest.mark.parametrize("fragment", list(fragments()))
def test_a_fragment_does_what_its_page_says(fragment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = [case for key, case in CASES.items() if key in fragment]
    assert cases, "Add a case that gives this fragment its names."
    cases[0](partial(execute, fragment))
