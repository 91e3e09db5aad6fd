# The values of `model_type` that can be read, without a closing `_text`.
#
# attention, mlp: the functions of those names in __init__.py.
# optional: what transformers' config class supplies for a key that is left out.
# sizes: the same, but taken only inside a `text_config`, from which transformers drops the values that equal them.
#   A file's top level always has these keys, so one that lacks them there is damaged.
#
# benchmarks/model_layers.py holds every entry against the model that transformers builds.

llama:
  attention: grouped_query
  mlp: dense
  sizes: {hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32, num_attention_heads: 32, vocab_size: 32000}
llama4:
  attention: grouped_query
  mlp: llama4
  sizes: {hidden_size: 5120, intermediate_size: 8192, intermediate_size_mlp: 16384, num_hidden_layers: 48,
    num_attention_heads: 40, vocab_size: 202048, num_local_experts: 16, num_experts_per_tok: 1}
  optional: {num_key_value_heads: 8, head_dim: 128, interleave_moe_layer_step: 1}

mistral: &mistral
  attention: grouped_query
  mlp: dense
  sizes: &mistral_sizes
    {hidden_size: 4096, intermediate_size: 14336, num_hidden_layers: 32, num_attention_heads: 32, vocab_size: 32000}
  optional: {num_key_value_heads: 8}
ministral: *mistral
ministral3:
  <<: *mistral
  sizes: {<<: *mistral_sizes, num_hidden_layers: 34, vocab_size: 131072}
  optional: {num_key_value_heads: 8, head_dim: 128}
mistral4:
  attention: latent
  mlp: deepseek
  sizes: {hidden_size: 4096, intermediate_size: 12288, num_hidden_layers: 36, num_attention_heads: 32, vocab_size: 131072,
    n_routed_experts: 128, num_experts_per_tok: 4, moe_intermediate_size: 2048, kv_lora_rank: 256,
    qk_rope_head_dim: 64, qk_nope_head_dim: 64, v_head_dim: 128}
  optional: {q_lora_rank: 1024, n_shared_experts: 1, first_k_dense_replace: 0}
mixtral:
  <<: *mistral
  mlp: mixtral
  sizes: {<<: *mistral_sizes, num_local_experts: 8, num_experts_per_tok: 2}

qwen2: &qwen2
  attention: grouped_query
  mlp: dense
  sizes: {hidden_size: 4096, intermediate_size: 22016, num_hidden_layers: 32, num_attention_heads: 32, vocab_size: 151936}
  optional: {num_key_value_heads: 32}
qwen2_vl: &qwen2_vl
  <<: *qwen2
  sizes: {hidden_size: 8192, intermediate_size: 29568, num_hidden_layers: 80, num_attention_heads: 64, vocab_size: 152064}
  optional: {num_key_value_heads: 8}
qwen2_5_vl: *qwen2_vl
qwen2_moe:
  attention: grouped_query
  mlp: qwen_with_shared
  sizes: &qwen_moe_sizes {hidden_size: 2048, intermediate_size: 5632, num_hidden_layers: 24, num_attention_heads: 16,
    vocab_size: 151936, num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408}
  optional: {num_key_value_heads: 16, shared_expert_intermediate_size: 5632, decoder_sparse_step: 1}
qwen3: &qwen3
  <<: *qwen2
  optional: {num_key_value_heads: 32, head_dim: 128}
qwen3_vl: *qwen3
qwen3_moe:
  attention: grouped_query
  mlp: qwen
  sizes: {<<: *qwen_moe_sizes, intermediate_size: 6144, num_attention_heads: 32, num_experts: 128,
    num_experts_per_tok: 8, moe_intermediate_size: 768}
  optional: {num_key_value_heads: 4, decoder_sparse_step: 1}
qwen3_vl_moe:
  attention: grouped_query
  mlp: qwen
  sizes: *qwen_moe_sizes
  optional: {num_key_value_heads: 16, decoder_sparse_step: 1}
qwen3_next: &qwen3_next
  attention: gated_or_linear
  mlp: qwen_with_shared
  sizes: {<<: *qwen_moe_sizes, num_hidden_layers: 48, num_experts: 512, num_experts_per_tok: 10, moe_intermediate_size: 512}
  optional: &qwen3_next_optional {num_key_value_heads: 2, head_dim: 256, full_attention_interval: 4,
    linear_key_head_dim: 128, linear_value_head_dim: 128, linear_num_key_heads: 16, linear_num_value_heads: 32,
    shared_expert_intermediate_size: 512, decoder_sparse_step: 1}
qwen3_5:
  attention: gated_or_linear
  mlp: dense
  sizes: {hidden_size: 4096, intermediate_size: 12288, num_hidden_layers: 32, num_attention_heads: 16, vocab_size: 248320}
  optional: {<<: *qwen3_next_optional, num_key_value_heads: 4}
qwen3_5_moe:
  <<: *qwen3_next
  sizes: {hidden_size: 2048, num_hidden_layers: 40, num_attention_heads: 16, vocab_size: 248320,
    num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 512}

gemma:
  attention: grouped_query
  mlp: dense
  sizes: {hidden_size: 3072, intermediate_size: 24576, num_hidden_layers: 28, num_attention_heads: 16, vocab_size: 256000}
  optional: {num_key_value_heads: 16, head_dim: 256}
gemma2: &gemma2
  attention: grouped_query
  mlp: dense
  sizes: &gemma2_sizes
    {hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 26, num_attention_heads: 8, vocab_size: 256000}
  optional: {num_key_value_heads: 4, head_dim: 256}
gemma3:
  <<: *gemma2
  sizes: {<<: *gemma2_sizes, vocab_size: 262208}
gemma4:
  attention: local_or_global
  mlp: gemma4
  sizes: {<<: *gemma2_sizes, num_hidden_layers: 30, vocab_size: 262144}
  optional: {num_key_value_heads: 4, head_dim: 256, global_head_dim: 512, hidden_size_per_layer_input: 256}

deepseek_v2:
  attention: latent
  mlp: deepseek
  sizes: &deepseek_sizes {hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32, num_attention_heads: 32,
    vocab_size: 102400, n_routed_experts: 64, moe_intermediate_size: 1407, kv_lora_rank: 512,
    qk_rope_head_dim: 64, qk_nope_head_dim: 128, v_head_dim: 128}
  optional: {q_lora_rank: 1536, n_shared_experts: 2, first_k_dense_replace: 0}
deepseek_v3: &deepseek_v3
  attention: latent
  mlp: deepseek
  sizes: {<<: *deepseek_sizes, hidden_size: 7168, intermediate_size: 18432, num_hidden_layers: 61,
    num_attention_heads: 128, vocab_size: 129280, n_routed_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 2048}
  optional: &deepseek_v3_optional {q_lora_rank: 1536, n_shared_experts: 1, first_k_dense_replace: 3}
deepseek_v32:
  <<: *deepseek_v3
  attention: indexed_latent
  optional: {<<: *deepseek_v3_optional, index_n_heads: 64, index_head_dim: 128}
kimi_k2: *deepseek_v3
