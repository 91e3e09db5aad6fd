workload: gemm
axes: {instruction: wgmma, shape: [16x6144x4096, 4096x4096x4096], input_type: [bf16, e4m3], overlap: true}
