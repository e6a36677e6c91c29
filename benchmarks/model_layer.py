"""A decoder layer's routing, experts and rotary: through cktune, and in plain PyTorch."""

import torch

ROUTER = {"activation": "softmax", "renormalize": True}
TABLE_ROWS = 5000

Tensors = dict[str, torch.Tensor]


class Layer:
    def __init__(self, config: dict, device: str) -> None:
        self.device = device
        self.hidden, width = config["hidden_size"], config["moe_intermediate_size"]
        self.experts, self.topk = config["num_experts"], config["num_experts_per_tok"]
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.head_dim = config["head_dim"]
        self.w1 = self.random(self.experts, 2 * width, self.hidden) * self.hidden**-0.5
        self.w2 = self.random(self.experts, self.hidden, width) * width**-0.5
        rates = 1e6 ** -torch.linspace(0, 1, self.head_dim // 2, device=device)
        angles = torch.arange(TABLE_ROWS, device=device)[:, None] * rates
        # One table with cos first, as vLLM keeps it.
        self.table = torch.cat([angles.cos(), angles.sin()], dim=1).bfloat16()

    def random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=torch.bfloat16)

    def batch(self, tokens: int) -> Tensors:
        return {
            "x": self.random(tokens, self.hidden),
            "logits": self.random(tokens, self.experts),
            "qkv": self.random(tokens, (self.heads + 2 * self.kv_heads) * self.head_dim),
            "positions": torch.randint(TABLE_ROWS, (tokens,), device=self.device),
            "weights": torch.zeros(tokens, self.topk, device=self.device),
            "ids": torch.zeros(tokens, self.topk, device=self.device, dtype=torch.int32),
            "out": self.random(tokens, self.hidden),
        }

    def keywords(self, batch: Tensors) -> dict[str, dict]:
        """What each operator is called with."""
        widths = [heads * self.head_dim for heads in (self.heads, self.kv_heads, self.kv_heads)]
        q, k, _ = (part.unflatten(1, (-1, self.head_dim)) for part in batch["qkv"].split(widths, dim=1))
        cos, sin = self.table.chunk(2, dim=1)
        weights, ids = batch["weights"], batch["ids"]
        return {
            "topk": {"x": batch["logits"], "values": weights, "indices": ids, **ROUTER},
            "fused_moe": {"x": batch["x"], "topk_ids": ids, "topk_weights": weights, "out": batch["out"]},
            "rotary": {"q": q, "k": k, "cos": cos, "sin": sin, "positions": batch["positions"]},
        }

    def expected(self, batch: Tensors) -> Tensors:
        # bf16 logits tie, and torch.topk breaks ties as it likes.
        ids = batch["logits"].float().sort(dim=1, descending=True, stable=True).indices[:, : self.topk]
        weights = batch["logits"].float().softmax(dim=1).gather(1, ids)
        weights /= weights.sum(dim=1, keepdim=True)
        out = torch.zeros_like(batch["x"], dtype=torch.float32)
        for expert in ids.unique().tolist():
            rows, slots = torch.where(ids == expert)
            gate, up = (batch["x"][rows].float() @ self.w1[expert].float().T).chunk(2, dim=1)
            share = (torch.nn.functional.silu(gate) * up) @ self.w2[expert].float().T
            out.index_add_(0, rows, share * weights[rows, slots, None])
        heads = batch["qkv"].float().unflatten(1, (-1, self.head_dim))
        turning = heads[:, : self.heads + self.kv_heads]
        cos, sin = self.table[batch["positions"], None].float().chunk(2, dim=2)
        a, b = turning.chunk(2, dim=2)
        turning.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], dim=2))
        return {"ids": ids, "weights": weights, "out": out, "qkv": heads.flatten(1)}


def compare(batch: Tensors, expected: Tensors) -> str:
    """The errors in words. It raises where one is more than rounding explains."""
    wrong_ids = int((batch["ids"] != expected["ids"]).sum())
    weights = float((batch["weights"] / expected["weights"] - 1).abs().max())
    rms = expected["out"].square().mean().sqrt()
    moe_errors = (batch["out"].float() - expected["out"]) / rms
    moe, moe_worst = float(moe_errors.square().mean().sqrt()), float(moe_errors.abs().max())
    rotary = float(((batch["qkv"].float() - expected["qkv"]).abs() / (expected["qkv"].abs() + 1e-3)).max())
    words = (
        f"{wrong_ids} wrong ids, weights off by {weights:.1e}, "
        f"MoE by {moe:.1e} of its RMS (worst {moe_worst:.1e}), rotary by {rotary:.1e}"
    )
    if not (wrong_ids == 0 and weights < 1e-4 and moe < 1e-2 and moe_worst < 0.1 and rotary < 5e-3):
        raise AssertionError(words)
    return words
