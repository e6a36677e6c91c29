"""What a model's code fixes and its config leaves unsaid, by `model_type`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Architecture:
    name: str = ""
    known: bool = True
    style: str | None = "half"
    """How rotary pairs columns; None for a model without it."""
    rotary_share: float = 1.0
    sparse: bool = False
    """It has experts, so a config that counts none is incomplete."""
    dense_layers: int = 0
    scoring: str = "softmax"
    renormalize: bool = False
    differences: Mapping[str, str] = field(default_factory=dict)
    """By operator, how the model's differs from ours."""


_DENSE = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3", "gpt_neox")
_ARCHITECTURES = {
    **dict.fromkeys(_DENSE, Architecture()),
    "phi": Architecture(rotary_share=0.5),
    "gptj": Architecture(style="interleaved"),
    "mixtral": Architecture(sparse=True, renormalize=True),
    "qwen2_moe": Architecture(sparse=True),
    "qwen3_moe": Architecture(sparse=True),
    "deepseek_v3": Architecture(
        style="interleaved",
        sparse=True,
        dense_layers=3,
        scoring="sigmoid",
        renormalize=True,
        differences={
            "topk": "the model adds a bias, chooses within the best groups of experts and scales the "
            "weights; ours chooses among all experts",
            "rotary": "the model rotates the last columns of each Q head and one K head that all share; "
            "ours is tuned on those columns as tensors of their own",
        },
    ),
    # Softmax over the top k is softmax over all, renormalised.
    "gpt_oss": Architecture(
        sparse=True,
        renormalize=True,
        differences={
            "fused_moe": "the model interleaves gate and up, adds biases and uses a clamped SwiGLU; "
            "ours has the same GEMMs with plain SiLU, so it gives other values"
        },
    ),
}


def find_architecture(model_type: str, *, has_rotary: bool) -> Architecture:
    """One that we do not know is taken to be like Llama."""
    name = model_type.strip().lower()
    return replace(
        _ARCHITECTURES.get(name, Architecture(known=False, style="half" if has_rotary else None)), name=name
    )
