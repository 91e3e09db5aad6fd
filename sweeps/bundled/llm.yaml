name: llm
description: The linear layers of Llama 3.1 8B and of Qwen3-30B-A3B, from one token to 4096, by cuBLAS.
workload: gemm
# For a model of your own, write `cases: {model: config.json, tensor_parallel: 1}`.
# On Hopper, `--set instruction=cublas,wgmma` adds our own kernel.
cases:
  - label: llama-8b
    model:
      model_type: llama
      num_hidden_layers: 32
      hidden_size: 4096
      num_attention_heads: 32
      num_key_value_heads: 8
      intermediate_size: 14336
      vocab_size: 128256
  - label: qwen3-30b-a3b
    model:
      model_type: qwen3_moe
      num_hidden_layers: 48
      hidden_size: 2048
      num_attention_heads: 32
      num_key_value_heads: 4
      head_dim: 128
      num_experts: 128
      num_experts_per_tok: 8
      moe_intermediate_size: 768
      vocab_size: 151936
axes:
  m: {from: 1, to: 4096, times: 4}    # tokens
  input_type: [bf16, e4m3]
  instruction: cublas
