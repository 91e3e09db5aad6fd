name: attention
description: scaled_dot_product_attention, by backend and length.
workload: custom
kernel:
  source: attention.py
  entry: attention
  arguments:
    - {name: q, type: f16, shape: [BATCH, HEADS, LENGTH, DEPTH]}
    - {name: k, type: f16, shape: [BATCH, HEADS, LENGTH, DEPTH]}
    - {name: v, type: f16, shape: [BATCH, HEADS, LENGTH, DEPTH]}
    - {name: out, type: f16, shape: [BATCH, HEADS, LENGTH, DEPTH], output: true}
  flops: 4 * BATCH * HEADS * LENGTH**2 * DEPTH
  reference: attention.py
axes:
  BATCH: 2
  HEADS: 16
  DEPTH: 128
  LENGTH: [1024, 4096]
  BACKEND: [flash, efficient, cudnn]
  input_type: f16
