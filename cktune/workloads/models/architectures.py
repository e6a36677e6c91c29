"""Lists, by `model_type`, the properties that a model's code fixes and its config does not state."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Architecture:
    """The properties that all models of one `model_type` share, or have by default."""

    name: str = ""
    known: bool = True
    style: str | None = "half"
    """How rotary pairs columns, or None for a model without rotary embedding."""
    rotary_fraction: float = 1.0
    sparse: bool = False
    """Whether it has experts, in which case its config must give their number."""
    dense_layers: int = 0
    scoring: str = "softmax"
    renormalize: bool = False
    differences: Mapping[str, str] = field(default_factory=dict)
    """How the model's operator differs from ours, by operator name."""


_DENSE = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3", "gpt_neox")
_ARCHITECTURES = {
    **dict.fromkeys(_DENSE, Architecture()),
    "phi": Architecture(rotary_fraction=0.5),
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
    """Returns the architecture of `model_type`. An unknown one is assumed to be like Llama."""
    name = model_type.strip().lower()
    return replace(
        _ARCHITECTURES.get(name, Architecture(known=False, style="half" if has_rotary else None)), name=name
    )
