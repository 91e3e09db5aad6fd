workload: gemm
axes: {instruction: [wmma, mma], shape: 1024x1024x1024, input_type: [f16, s8]}
