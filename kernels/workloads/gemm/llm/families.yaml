# The values of `model_type` that are read without transformers, less a closing `_text`, with the defaults of
# transformers' config classes. The keys that a family has here also tell weights.py which parts it has.
#
# optional: stands for a key that is left out.
# sizes: the same, but only inside a `text_config`, from which transformers drops the values that equal them.
#   A file's top level always has these keys, so one that lacks them there is damaged.
#
# benchmarks/model_layers.py compares every entry with the model that transformers builds.

llama:
  sizes: {hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32, num_attention_heads: 32, vocab_size: 32000}
llama4:
  sizes: {hidden_size: 5120, intermediate_size: 8192, intermediate_size_mlp: 16384, num_hidden_layers: 48,
    num_attention_heads: 40, vocab_size: 202048, num_experts: 16, num_experts_per_tok: 1}
  optional: {num_key_value_heads: 8, head_dim: 128, interleave_moe_layer_step: 1, n_shared_experts: 1}

mistral: &mistral
  sizes: &mistral_sizes
    {hidden_size: 4096, intermediate_size: 14336, num_hidden_layers: 32, num_attention_heads: 32, vocab_size: 32000}
  optional: {num_key_value_heads: 8}
ministral: *mistral
ministral3:
  <<: *mistral
  sizes: {<<: *mistral_sizes, num_hidden_layers: 34, vocab_size: 131072}
  optional: {num_key_value_heads: 8, head_dim: 128}
mistral4:
  sizes: {hidden_size: 4096, intermediate_size: 12288, num_hidden_layers: 36, num_attention_heads: 32, vocab_size: 131072,
    num_experts: 128, num_experts_per_tok: 4, moe_intermediate_size: 2048, kv_lora_rank: 256,
    qk_rope_head_dim: 64, qk_nope_head_dim: 64, v_head_dim: 128}
  optional: {q_lora_rank: 1024, n_shared_experts: 1, first_k_dense_replace: 0}
mixtral:
  <<: *mistral
  sizes: {<<: *mistral_sizes, num_experts: 8, num_experts_per_tok: 2}

qwen2: &qwen2
  sizes: {hidden_size: 4096, intermediate_size: 22016, num_hidden_layers: 32, num_attention_heads: 32, vocab_size: 151936}
  optional: {num_key_value_heads: 32}
qwen2_vl: &qwen2_vl
  <<: *qwen2
  sizes: {hidden_size: 8192, intermediate_size: 29568, num_hidden_layers: 80, num_attention_heads: 64, vocab_size: 152064}
  optional: {num_key_value_heads: 8}
qwen2_5_vl: *qwen2_vl
qwen2_moe:
  sizes: &qwen_moe_sizes {hidden_size: 2048, intermediate_size: 5632, num_hidden_layers: 24, num_attention_heads: 16,
    vocab_size: 151936, num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408}
  optional: {num_key_value_heads: 16, shared_expert_intermediate_size: 5632, decoder_sparse_step: 1}
qwen3: &qwen3
  <<: *qwen2
  optional: {num_key_value_heads: 32, head_dim: 128}
qwen3_vl: *qwen3
qwen3_moe:
  sizes: {<<: *qwen_moe_sizes, intermediate_size: 6144, num_attention_heads: 32, num_experts: 128,
    num_experts_per_tok: 8, moe_intermediate_size: 768}
  optional: {num_key_value_heads: 4, decoder_sparse_step: 1}
qwen3_vl_moe:
  sizes: *qwen_moe_sizes
  optional: {num_key_value_heads: 16, decoder_sparse_step: 1}
qwen3_next: &qwen3_next
  sizes: {<<: *qwen_moe_sizes, num_hidden_layers: 48, num_experts: 512, num_experts_per_tok: 10, moe_intermediate_size: 512}
  optional: &qwen3_next_optional {num_key_value_heads: 2, head_dim: 256, full_attention_interval: 4,
    linear_key_head_dim: 128, linear_value_head_dim: 128, linear_num_key_heads: 16, linear_num_value_heads: 32,
    shared_expert_intermediate_size: 512, decoder_sparse_step: 1}
qwen3_5:
  sizes: {hidden_size: 4096, intermediate_size: 12288, num_hidden_layers: 32, num_attention_heads: 16, vocab_size: 248320}
  optional: {<<: *qwen3_next_optional, num_key_value_heads: 4}
qwen3_5_moe:
  <<: *qwen3_next
  sizes: {hidden_size: 2048, num_hidden_layers: 40, num_attention_heads: 16, vocab_size: 248320,
    num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 512}

gemma:
  sizes: {hidden_size: 3072, intermediate_size: 24576, num_hidden_layers: 28, num_attention_heads: 16, vocab_size: 256000}
  optional: {num_key_value_heads: 16, head_dim: 256}
gemma2: &gemma2
  sizes: &gemma2_sizes
    {hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 26, num_attention_heads: 8, vocab_size: 256000}
  optional: {num_key_value_heads: 4, head_dim: 256}
gemma3:
  <<: *gemma2
  sizes: {<<: *gemma2_sizes, vocab_size: 262208}
gemma4:
  sizes: {<<: *gemma2_sizes, num_hidden_layers: 30, vocab_size: 262144}
  optional: {num_key_value_heads: 4, head_dim: 256, global_head_dim: 512, hidden_size_per_layer_input: 256,
    enable_moe_block: false, num_experts: null, moe_intermediate_size: null}

deepseek_v2:
  sizes: &deepseek_sizes {hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32, num_attention_heads: 32,
    vocab_size: 102400, num_experts: 64, moe_intermediate_size: 1407, kv_lora_rank: 512,
    qk_rope_head_dim: 64, qk_nope_head_dim: 128, v_head_dim: 128}
  optional: {q_lora_rank: 1536, n_shared_experts: 2, first_k_dense_replace: 0}
deepseek_v3: &deepseek_v3
  sizes: {<<: *deepseek_sizes, hidden_size: 7168, intermediate_size: 18432, num_hidden_layers: 61,
    num_attention_heads: 128, vocab_size: 129280, num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 2048}
  optional: &deepseek_v3_optional {q_lora_rank: 1536, n_shared_experts: 1, first_k_dense_replace: 3}
deepseek_v32:
  <<: *deepseek_v3
  optional: {<<: *deepseek_v3_optional, index_n_heads: 64, index_head_dim: 128}
kimi_k2: *deepseek_v3

glm4:
  sizes: {hidden_size: 4096, intermediate_size: 13696, num_hidden_layers: 40, num_attention_heads: 32, vocab_size: 151552}
  optional: {num_key_value_heads: 2, head_dim: 128}
glm4_moe:
  sizes: {hidden_size: 4096, intermediate_size: 10944, num_hidden_layers: 46, num_attention_heads: 96, vocab_size: 151552,
    num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 1408}
  optional: {num_key_value_heads: 8, n_shared_experts: 1, first_k_dense_replace: 1}
glm4_moe_lite:
  sizes: {hidden_size: 2048, intermediate_size: 10240, num_hidden_layers: 47, num_attention_heads: 20, vocab_size: 154880,
    num_experts: 64, num_experts_per_tok: 4, moe_intermediate_size: 1536, kv_lora_rank: 512,
    qk_rope_head_dim: 64, qk_nope_head_dim: 192, v_head_dim: 256}
  optional: {q_lora_rank: 768, n_shared_experts: 1, first_k_dense_replace: 1}

gpt_oss:
  sizes: {hidden_size: 2880, intermediate_size: 2880, num_hidden_layers: 36, num_attention_heads: 64, vocab_size: 201088,
    num_experts: 128, num_experts_per_tok: 4}
  optional: {num_key_value_heads: 8, head_dim: 64}
minimax_m2:
  sizes: {hidden_size: 3072, intermediate_size: 1536, num_hidden_layers: 62, num_attention_heads: 48, vocab_size: 200064,
    num_experts: 256, num_experts_per_tok: 8}
  optional: {num_key_value_heads: 8, head_dim: 128}
phi3:
  sizes: {hidden_size: 3072, intermediate_size: 8192, num_hidden_layers: 32, num_attention_heads: 32, vocab_size: 32064}
olmo2: &olmo2
  sizes: {hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32, num_attention_heads: 32, vocab_size: 50304}
olmo3: *olmo2
granite:
  sizes: {hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32, num_attention_heads: 32, vocab_size: 32000}
