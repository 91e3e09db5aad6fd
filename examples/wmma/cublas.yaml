name: wmma-cublas
description: cuBLAS on the problem of spec.yaml.
workload: gemm
axes: {instruction: cublas, shape: 4096x4096x4096, input_type: f16, output_type: f32}
