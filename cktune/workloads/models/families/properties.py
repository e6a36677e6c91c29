"""Lists the properties of a model, and the keys under which configs give them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Property:
    """Something that a config, or else its family, says about a model."""

    meaning: str
    keys: str = ""
    """Its spellings, of which the first that a config has counts. A dot leads into an object."""
    listed: bool = False
    """Whether a run lists it when it has to be assumed. Most models do without the others."""
    size: bool = False
    """Whether a run mentions that the family's default is used."""


PROPERTIES = {
    "model.dtype": Property("the type of the activations", "dtype torch_dtype", listed=True),
    "model.hidden": Property("the hidden size", "hidden_size n_embd d_model", size=True),
    "model.intermediate": Property(
        "the dense MLP's width", "intermediate_size n_inner ffn_hidden_size", listed=True, size=True
    ),
    "model.mlp_factor": Property("how many times the hidden size that is otherwise"),
    "model.gated": Property("the use of a gate in the dense MLP", listed=True),
    "model.bias": Property("the use of biases in the dense MLP", "mlp_bias", listed=True),
    "model.double_mlp": Property("whether layers without K have twice the width", "use_double_wide_mlp"),
    "model.other_linears": Property("the linear layers that are not derived, as a phrase"),
    # "latent" is DeepSeek's MLA. With "shared", one head is K and V, and the end of each head is rotated.
    "attention.kind": Property("the kind of attention"),
    "attention.heads": Property("the number of heads", "num_attention_heads n_head n_heads", size=True),
    "attention.kv_heads": Property(
        "the number of KV heads", "num_key_value_heads num_attention_groups", listed=True, size=True
    ),
    "attention.head_dim": Property("a head's width", "head_dim attention_head_dim", listed=True, size=True),
    "attention.v_head_dim": Property("the width of a head of V", "v_head_dim", size=True),
    "attention.q_rank": Property("the width of the latent Q", "q_lora_rank", size=True),
    "attention.kv_rank": Property("the width of the latent KV", "kv_lora_rank", listed=True, size=True),
    "attention.nope_dim": Property(
        "the columns before the rotated ones", "qk_nope_head_dim", listed=True, size=True
    ),
    "attention.rope_dim": Property("the rotated columns at the end of a head", "qk_rope_head_dim", size=True),
    "attention.gated_q": Property("whether each head of Q is followed by the gate of its output"),
    # "per-head" and "per-element" are linear layers of their own. "in-q" doubles the heads of Q, and
    # "with-down" is fused with MLA's down projections.
    "attention.gate": Property("the kind of gate on the attention's output"),
    "attention.gated": Property("whether the family's gate is used"),
    "attention.bias": Property("the use of a bias in QKV", "attention_bias qkv_bias", listed=True),
    "attention.out_bias": Property(
        "the use of a bias in the attention's output", "attention_bias", listed=True
    ),
    "attention.out_groups": Property("the groups of the output projection", "o_groups"),
    "attention.out_rank": Property("the width of each of those groups", "o_lora_rank"),
    "sliding.heads": Property(
        "the number of heads in a sliding layer",
        "swa_num_attention_heads num_sliding_attention_heads attention_other_setting.num_attention_heads",
    ),
    "sliding.kv_heads": Property(
        "its KV heads", "swa_num_key_value_heads attention_other_setting.num_attention_groups"
    ),
    "sliding.kv_factor": Property("how many times the usual KV heads it has otherwise"),
    "sliding.head_dim": Property("its heads' width", "swa_head_dim attention_other_setting.head_dim"),
    "sliding.v_head_dim": Property("its width of a head of V", "swa_v_head_dim"),
    "full.head_dim": Property("a head's width in a layer of full attention", "global_head_dim"),
    "full.kv_heads": Property("its KV heads", "num_global_key_value_heads"),
    "full.own_kv_heads": Property("whether that number counts", "attention_k_eq_v"),
    "mixer.heads": Property(
        "the heads of a linear attention or Mamba layer",
        "linear_num_value_heads mamba_num_heads linear_attn_config.num_heads linear_num_heads",
    ),
    "mixer.head_dim": Property(
        "their width", "linear_value_head_dim mamba_head_dim linear_attn_config.head_dim linear_head_dim"
    ),
    "mixer.kind": Property("which of gated_delta and mamba it is, if either"),
    "mixer.key_heads": Property("its heads of K, or Mamba's groups", "linear_num_key_heads n_groups"),
    "mixer.key_dim": Property("their width", "linear_key_head_dim ssm_state_size"),
    "mixer.bias": Property("the use of biases in its projections"),
    "rotary.used": Property("the use of rotary embedding", listed=True),
    "rotary.embedding": Property("the kind of position embedding, where a family has several"),
    "rotary.interleaved": Property("the pairing of neighbouring columns", "rope_interleave", listed=True),
    "rotary.parameters": Property(
        "the rotary settings, perhaps by layer type", "rope_parameters rope_scaling"
    ),
    "rotary.fraction": Property(
        "the rotated part of a head", "partial_rotary_factor rotary_pct", listed=True
    ),
    "rotary.dim": Property("the rotated columns", "rotary_dim"),
    "rotary.fp32": Property("whether cos and sin stay in fp32"),
    "rotary.by_layer": Property("whether each layer is rotated, where a family leaves some out"),
    "rotary.global_step": Property("the step between layers of full attention, where those are not rotated"),
    "rotary.in_dense": Property("whether a layer with a dense MLP is rotated all the same"),
    "router.scoring": Property(
        "the router's activation",
        "scoring_func score_func score_function moe_router_activation_func moe_router_activation "
        "expert_selection_fn",
        listed=True,
    ),
    "router.softmax_after": Property("whether a softmax is over the chosen experts alone"),
    "router.method": Property("the way of choosing experts", "topk_method", listed=True),
    "router.bias": Property(
        "the use of a bias for choosing",
        "use_routing_bias use_moe_router_bias use_expert_bias moe_router_enable_expert_bias",
        listed=True,
    ),
    "router.groups": Property("the groups of experts", "n_group num_expert_group"),
    "router.top_groups": Property("the groups that are kept", "topk_group", listed=True),
    "router.renormalize": Property(
        "renormalising the weights",
        "norm_topk_prob moe_renormalize norm_expert_weight route_norm",
        listed=True,
    ),
    "router.scale": Property(
        "the scale of the weights",
        "routed_scaling_factor moe_router_scaling_factor router_scaling_factor moe_routed_scaling_factor "
        "route_scale",
        listed=True,
    ),
    "router.fp32": Property("the use of fp32 logits", listed=True),
    "router.dtype": Property("the type of the logits", "moe_router_dtype router_dtype"),
    "experts.optional": Property("whether a config without a number of experts is a dense model's"),
    "experts.enabled": Property("whether the experts are used", "enable_moe_block"),
    "experts.least": Property("the fewest experts that are not just an MLP"),
    "experts.count": Property(
        "the number of experts", "num_local_experts num_experts n_routed_experts moe_num_experts", size=True
    ),
    "experts.identities": Property("further experts that return their input", "zero_expert_num"),
    "experts.topk": Property(
        "the experts for each token",
        "num_experts_per_tok experts_per_token num_experts_per_token top_k_experts moe_k moe_topk moe_top_k",
        size=True,
    ),
    "experts.width": Property(
        "an expert's width",
        "moe_intermediate_size expert_intermediate_size expert_ffn_hidden_size",
        listed=True,
        size=True,
    ),
    "experts.hidden": Property(
        "the width of the experts' input", "moe_latent_size routed_expert_hidden_size"
    ),
    "experts.gating": Property("the experts' gating", listed=True),
    "experts.activation": Property(
        "the experts' activation",
        "hidden_act hidden_activation mlp_hidden_act activation_function",
        listed=True,
    ),
    "experts.limit": Property("the clamp before the activation", "swiglu_limit"),
    "experts.late_limits": Property("each layer's clamp after the activation", "swiglu_limits"),
    "experts.bias": Property("the use of biases in the experts", listed=True),
    "experts.weight_on": Property("what the routing weight multiplies", listed=True),
    "shared.count": Property(
        "the number of shared experts",
        "n_shared_experts num_shared_experts moe_num_shared_experts num_shared_expert",
    ),
    "shared.width": Property(
        "their total width",
        "shared_expert_intermediate_size moe_shared_expert_intermediate_size shared_intermediate_size "
        "share_expert_dim share_expert_dims",
    ),
    "shared.whole": Property(
        "whether vLLM gives each GPU the whole of them under data and expert parallelism"
    ),
    "layers.count": Property("the number of layers", "num_hidden_layers n_layer n_layers num_layers"),
    "layers.types": Property("each layer's kind of attention", "layer_types hybrid_layer_pattern"),
    "layers.linear_from_1": Property("the layers with linear attention", "linear_attn_config.kda_layers"),
    "layers.full_from_1": Property("the other layers", "linear_attn_config.full_attn_layers"),
    "layers.full_step": Property(
        "the step between layers of softmax attention, in a hybrid model",
        "full_attention_interval attn_layer_period layer_group_size",
    ),
    "layers.first_full": Property("the first of those layers", "attn_layer_offset"),
    "layers.hashed": Property("the first layers, whose experts are looked up by token"),
    "layers.repeats": Property("how many attentions and MLPs a layer has"),
    "layers.blocks": Property("each layer's only part, in a model with one part a layer"),
    "layers.overrides": Property("the keys that single layers change", "per_layer_config"),
    "layers.searched": Property("each layer's shape, after an architecture search", "block_configs"),
    "layers.heads": Property("each layer's heads", "num_attention_heads_per_layer"),
    "layers.fractions": Property("each layer's rotated part of a head", "partial_rotary_factors"),
    "layers.shared_kv": Property("the last layers, which have no K of their own", "num_kv_shared_layers"),
    "layers.mlp_types": Property("whether each layer has experts", "mlp_layer_types moe_layer_freq"),
    "layers.sparse": Property("the layers with experts", "moe_layers moe_layers_enum"),
    "layers.dense": Property("the layers without experts", "mlp_only_layers"),
    "layers.first_sparse": Property(
        "the first layer with experts", "first_k_dense_replace num_dense_layers moe_layer_start_index"
    ),
    "layers.sparse_step": Property(
        "the step between layers with experts",
        "decoder_sparse_step interleave_moe_layer_step moe_layer_interval expert_layer_period",
    ),
}

TOPICS = re.compile(r"expert|moe|rout|top_?k|glu|scor|gat(?:e|ing)|rope|rotary|quant|fp[48]|int[48]")
"""Matches a key that may be about experts, rotary embedding or quantisation."""

_TABLE_VALUES = """rope_theta rope_type type factor beta_fast beta_slow mscale mscale_all_dim attention_factor
original_max_position_embeddings low_freq_factor high_freq_factor long_factor short_factor truncate
mrope_section mrope_interleaved rope_local_base_freq rotary_emb_base swa_rope_theta compress_rope_theta"""
_ELSEWHERE = """output_router_logits router_aux_loss_coef router_jitter_noise top_k output_scores index_topk
expert_dtype quantization_config compression_config vision_config audio_config"""

ROPE_KEYS = frozenset(("partial_rotary_factor", *_TABLE_VALUES.split()))
"""The keys of `rope_parameters` that are read, or that only change the values of cos and sin."""

UNDERSTOOD = ROPE_KEYS.union(_ELSEWHERE.split(), *(each.keys.split() for each in PROPERTIES.values()))
"""The keys that are read, or that are known to change no operator's problem."""
