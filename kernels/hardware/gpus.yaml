# GPU models. TFLOP/s = 2 x FMA/clk/SM x SMs x MHz / 1e6.
#
# Compute capability does not fix the peak, so each card names a class. A class gives dense peaks in
# FMA/clk/SM; a type that is missing has no tensor path or no known figure. The sources state the rates of
# sm_70, sm_80, and the 16-bit and 8-bit rates of sm_75, sm_90 and sm_100. The rest follow from datasheets.
# `at_most` bounds a type whose peak is not known. It gives no share of a peak, and errs on the high side.

# `limits` come from the CUDA programming guide's table of compute capabilities and the toolkit's cuda_occupancy.h.
# A real GPU reports its own. Shared memory is allocated in steps of `smem_granule` bytes, and `timer_tick_ns` is
# the step of %globaltimer. An architecture that is not listed is taken for the one before it.
architectures:
  70:
    limits: {warps_per_sm: 64, blocks_per_sm: 32, smem_per_sm: 98304, smem_reserved: 0}
    traits: {smem_granule: 256, smem_bytes_per_clk: 128, f32_lanes: 64, timer_tick_ns: 1024}
  75:
    limits: {warps_per_sm: 32, blocks_per_sm: 16, smem_per_sm: 65536, smem_reserved: 0}
    traits: {smem_granule: 256, smem_bytes_per_clk: 64, f32_lanes: 64, timer_tick_ns: 1024}
  80:
    limits: {warps_per_sm: 64, blocks_per_sm: 32, smem_per_sm: 167936, smem_reserved: 1024}
    traits: {smem_granule: 128, smem_bytes_per_clk: 128, f32_lanes: 64, timer_tick_ns: 1024}
  86:
    limits: {warps_per_sm: 48, blocks_per_sm: 16, smem_per_sm: 102400, smem_reserved: 1024}
    traits: {smem_granule: 128, smem_bytes_per_clk: 128, f32_lanes: 128, timer_tick_ns: 1024}
  87:
    limits: {warps_per_sm: 48, blocks_per_sm: 16, smem_per_sm: 167936, smem_reserved: 1024}
    traits: {smem_granule: 128, smem_bytes_per_clk: 128, f32_lanes: 128, timer_tick_ns: 1024}
  89:
    limits: {warps_per_sm: 48, blocks_per_sm: 24, smem_per_sm: 102400, smem_reserved: 1024}
    traits: {smem_granule: 128, smem_bytes_per_clk: 128, f32_lanes: 128, timer_tick_ns: 1024}
  90:
    limits: {warps_per_sm: 64, blocks_per_sm: 32, smem_per_sm: 233472, smem_reserved: 1024}
    traits: {smem_granule: 128, smem_bytes_per_clk: 128, f32_lanes: 128, timer_tick_ns: 32}
  100:
    limits: {warps_per_sm: 64, blocks_per_sm: 32, smem_per_sm: 233472, smem_reserved: 1024}
    traits: {smem_granule: 128, smem_bytes_per_clk: 128, f32_lanes: 128, timer_tick_ns: 32}
  103:
    limits: {warps_per_sm: 64, blocks_per_sm: 32, smem_per_sm: 233472, smem_reserved: 1024}
    traits: {smem_granule: 128, smem_bytes_per_clk: 128, f32_lanes: 128, timer_tick_ns: 32}
  110:
    limits: {warps_per_sm: 48, blocks_per_sm: 24, smem_per_sm: 233472, smem_reserved: 1024}
    traits: {smem_granule: 128, smem_bytes_per_clk: 128, f32_lanes: 128, timer_tick_ns: 32}
  120:
    limits: {warps_per_sm: 48, blocks_per_sm: 24, smem_per_sm: 102400, smem_reserved: 1024}
    traits: {smem_granule: 128, smem_bytes_per_clk: 128, f32_lanes: 128, timer_tick_ns: 32}
  121:
    limits: {warps_per_sm: 48, blocks_per_sm: 24, smem_per_sm: 102400, smem_reserved: 1024}
    traits: {smem_granule: 128, smem_bytes_per_clk: 128, f32_lanes: 128, timer_tick_ns: 32}

classes:
  sm_70:
    sm: 70
    peaks: {f16_f16: 512, f16_f32: 512}
    sources: [a100_blog, cornell]
  # T4 and Quadro RTX.
  sm_75_pro:
    sm: 75
    peaks: {f16_f16: 512, f16_f32: 512, s8: 1024, s4: 2048}
    sources: [turing_blog, a100_blog]
  sm_75_geforce:
    sm: 75
    peaks: {f16_f16: 512, f16_f32: 256, s8: 1024, s4: 2048}
    sources: [turing_blog, sun]
  sm_80:
    sm: 80
    peaks: {f16_f16: 1024, f16_f32: 1024, bf16: 1024, tf32: 512, f64: 64, s8: 2048, s4: 4096, b1: 16384}
    sources: [sun, a100_blog]
  # b1 is the 8127.2 that Sun et al. measured, rounded up.
  sm_86_geforce:
    sm: 86
    peaks: {f16_f16: 512, f16_f32: 256, bf16: 256, tf32: 128, s8: 1024, s4: 2048, b1: 8192}
    sources: [ga102_wp, sun]
  sm_86_pro:
    sm: 86
    peaks: {f16_f16: 512, f16_f32: 512, bf16: 512, tf32: 256, s8: 1024, s4: 2048}
    sources: [ga102_wp, spec_list]
  # The A10G's datasheet gives half of the A10's rate for each type. It names no accumulator, and a GeForce
  # card with this rate into f32 has twice that into f16.
  sm_86_a10g:
    sm: 86
    peaks: {f16_f32: 256, bf16: 256, tf32: 128, s8: 512, s4: 1024}
    sources: [a10g]
  # The datasheet gives f16 and s8, both at the A100's rate for an SM. That bounds the rest.
  sm_87:
    sm: 87
    peaks: {f16_f16: 1024, s8: 2048}
    at_most: {f16_f32: 1024, bf16: 1024, tf32: 512, f64: 64, s4: 4096, b1: 16384}
    sources: [orin]
  sm_89_geforce:
    sm: 89
    peaks: {f16_f16: 512, f16_f32: 256, bf16: 256, tf32: 128, s8: 1024, s4: 2048, fp8_f16: 1024, fp8_f32: 512}
    sources: [ada_wp, luo]
  # The datasheets name no accumulator for fp8, so the full rate into f32 is assumed.
  sm_89_pro:
    sm: 89
    peaks: {f16_f16: 512, f16_f32: 512, bf16: 512, tf32: 256, s8: 1024, fp8_f16: 1024, fp8_f32: 1024}
    sources: [l40s, l4, rtx_pro_wp]
  # The L40's datasheet gives half of the L40S for each type, and names no accumulator.
  sm_89_l40:
    sm: 89
    peaks: {f16_f16: 256, f16_f32: 256, bf16: 256, tf32: 128, s8: 512, s4: 1024, fp8_f16: 512, fp8_f32: 512}
    sources: [l40]
  # Only wgmma reaches these, and for f64 only the m16 shapes of mma.
  sm_90:
    sm: 90
    peaks: {f16_f16: 2048, f16_f32: 2048, bf16: 2048, tf32: 1024, f64: 128, s8: 4096, fp8_f16: 4096, fp8_f32: 4096}
    sources: [h100_wp, cudnn_fe, luo]
  # A quarter of the H100's rate for each SM. Its f64 is cut further, to a rate that is not known.
  sm_90_h20:
    sm: 90
    peaks: {f16_f16: 512, f16_f32: 512, bf16: 512, tf32: 256, s8: 1024, fp8_f16: 1024, fp8_f32: 1024}
    sources: [h20]
  # From here on, e2m1 is the block-scaled rate, and a narrow float that takes a whole byte runs as fp8.
  # Only tcgen05 reaches these. tf32 and s8 follow from datasheet ratios, f64 from 37 TFLOP/s at 1965 MHz.
  sm_100:
    sm: 100
    peaks: {f16_f16: 4096, f16_f32: 4096, bf16: 4096, tf32: 2048, f64: 64, s8: 8192, fp8_f16: 8192, fp8_f32: 8192, e2m1: 16384}
    sources: [cudnn_fe, b200_brief, stas]
  # Its s8 and f64 are far below sm_100's. e2m1 is one and a half times sm_100's, which takes K = 96.
  sm_103:
    sm: 103
    peaks: {f16_f16: 4096, f16_f32: 4096, bf16: 4096, tf32: 2048, fp8_f16: 8192, fp8_f32: 8192, e2m1: 24576}
    at_most: {f64: 64, s8: 8192}
    sources: [xla, b300]
  # The datasheet's figures for floats are sm_100's rates for an SM. No type outruns a narrower one.
  sm_110:
    sm: 110
    peaks: {f16_f16: 4096, f16_f32: 4096, bf16: 4096, fp8_f16: 8192, fp8_f32: 8192, e2m1: 16384}
    at_most: {tf32: 4096, f64: 4096, s8: 16384}
    sources: [thor]
  # Of the narrow floats into f32, only block-scaled fp8 escapes the halving.
  sm_120_geforce:
    sm: 120
    peaks: {f16_f16: 512, f16_f32: 256, bf16: 256, tf32: 128, s8: 1024, fp8_f16: 1024, fp8_f32: 512, e2m1: 2048}
    sources: [rtx_bw_wp, lei_mao]
  sm_120_pro:
    sm: 120
    peaks: {f16_f16: 512, f16_f32: 512, bf16: 512, tf32: 256, s8: 1024, fp8_f16: 1024, fp8_f32: 1024, e2m1: 2048}
    sources: [rtx_pro_wp]
  # NVIDIA states only the 4-bit rate, which is sm_120's for an SM. No wider type outruns it.
  sm_121:
    sm: 121
    peaks: {e2m1: 2048}
    at_most: {f16_f16: 2048, f16_f32: 2048, bf16: 2048, tf32: 2048, s8: 2048, fp8_f16: 2048, fp8_f32: 2048}
    sources: [spark]

# `driver_name` is a pattern for whole words of the driver's name. The SM count has to match too, which
# keeps laptop parts and MIG slices out. `datasheet_tflops` is dense, at `datasheet_clock_mhz` (f64: at
# `f64_clock_mhz`). The H200's datasheet states no clock and repeats the H100's figures. The L40S's 16-bit
# figure fits 2490 MHz. The RTX 2080 Ti is the reference design. `memory_gb_s` is the datasheet's, and where
# variants differ that of the SXM one with the most memory. An opened card gives its own. `cut_peaks`
# replace the class's: the H800's f64 of 1 TFLOP/s (0.8 for PCIe) is 2 FMA/clk/SM, where the H100 has 128.
# `power_w` is the rated board power, which only predictions use; it is not checked against `sources`.
# Any other figure that no source gives is left out.
cards:
  v100:
    name: V100 SXM2
    driver_name: V100-SXM[23]
    class: sm_70
    sm_count: 80
    datasheet_clock_mhz: 1530
    memory_gb_s: 900
    power_w: 300
    datasheet_tflops: {f16_f16: 125, f16_f32: 125}
    sources: [a100_blog]
  v100-pcie:
    name: V100 PCIe
    driver_name: V100-PCIE
    class: sm_70
    sm_count: 80
    datasheet_clock_mhz: 1380
    memory_gb_s: 900
    power_w: 250
    datasheet_tflops: {f16_f32: 112}
    sources: [a100_blog]
  v100s:
    name: V100S PCIe
    driver_name: V100S
    class: sm_70
    sm_count: 80
    datasheet_clock_mhz: 1597
    memory_gb_s: 1134
    power_w: 250
    datasheet_tflops: {f16_f32: 130}
    sources: [v100]
  t4:
    name: T4
    driver_name: T4
    class: sm_75_pro
    sm_count: 40
    datasheet_clock_mhz: 1590
    memory_gb_s: 320
    power_w: 70
    datasheet_tflops: {f16_f32: 65, s8: 130, s4: 260}
    sources: [a100_blog, spec_list]
  quadro-rtx6000:
    name: Quadro RTX 6000
    driver_name: Quadro RTX 6000
    class: sm_75_pro
    sm_count: 72
    datasheet_clock_mhz: 1770
    memory_gb_s: 672
    power_w: 260
    datasheet_tflops: {f16_f16: 130.5, f16_f32: 130.5, s8: 261.0, s4: 522.0}
    sources: [turing_blog]
  rtx2080ti:
    name: RTX 2080 Ti
    driver_name: RTX 2080 Ti
    class: sm_75_geforce
    sm_count: 68
    datasheet_clock_mhz: 1545
    memory_gb_s: 616
    power_w: 250
    datasheet_tflops: {f16_f16: 107.6, f16_f32: 53.8, s8: 215.2, s4: 430.3}
    sources: [turing_blog]
  rtx2070:
    name: RTX 2070
    driver_name: RTX 2070(?! S)
    class: sm_75_geforce
    sm_count: 36
    datasheet_clock_mhz: 1620
    memory_gb_s: 448
    power_w: 175
    sources: [turing_blog]
  a100:
    name: A100
    driver_name: A100
    class: sm_80
    sm_count: 108
    datasheet_clock_mhz: 1410
    memory_gb_s: 2039
    power_w: 400
    datasheet_tflops: {f16_f16: 312, f16_f32: 312, bf16: 312, tf32: 156, f64: 19.5, s8: 624, s4: 1248, b1: 4992}
    sources: [a100_blog, stas]
  a800:
    name: A800
    driver_name: A800
    class: sm_80
    sm_count: 108
    datasheet_clock_mhz: 1410
    memory_gb_s: 2039
    power_w: 400
    datasheet_tflops: {f16_f32: 312, bf16: 312, tf32: 156, f64: 19.5, s8: 624}
    sources: [a800]
  a30:
    name: A30
    driver_name: A30
    class: sm_80
    sm_count: 56
    datasheet_clock_mhz: 1440
    memory_gb_s: 933
    power_w: 165
    datasheet_tflops: {f16_f32: 165, bf16: 165, s8: 330, s4: 661}
    sources: [a30]
  rtx3090:
    name: RTX 3090
    driver_name: RTX 3090(?! Ti)
    class: sm_86_geforce
    sm_count: 82
    datasheet_clock_mhz: 1695
    memory_gb_s: 936
    power_w: 350
    datasheet_tflops: {f16_f16: 142, f16_f32: 71, bf16: 71, tf32: 35.6, s8: 284, s4: 568}
    sources: [ga102_wp]
  rtx3070ti:
    name: RTX 3070 Ti
    driver_name: RTX 3070 Ti(?! Laptop)
    class: sm_86_geforce
    sm_count: 48
    datasheet_clock_mhz: 1770
    memory_gb_s: 608
    power_w: 290
    sources: [sun]
  rtxa6000:
    name: RTX A6000
    driver_name: RTX A6000
    class: sm_86_pro
    sm_count: 84
    datasheet_clock_mhz: 1800
    memory_gb_s: 768
    power_w: 300
    datasheet_tflops: {f16_f16: 154.8, f16_f32: 154.8, bf16: 154.8, tf32: 77.4, s8: 309.7}
    sources: [ga102_wp, spec_list]
  a40:
    name: A40
    driver_name: A40
    class: sm_86_pro
    sm_count: 84
    memory_gb_s: 696
    power_w: 300
    datasheet_tflops: {f16_f32: 149.7, bf16: 149.7, tf32: 74.8, s8: 299.4, s4: 598.7}
    sources: [spec_list]
  a10:
    name: A10
    driver_name: A10
    class: sm_86_pro
    sm_count: 72
    datasheet_clock_mhz: 1695
    memory_gb_s: 600
    power_w: 150
    datasheet_tflops: {f16_f32: 125, bf16: 125, tf32: 62.5, s8: 250, s4: 500}
    sources: [spec_list]
  a10g:
    name: A10G
    driver_name: A10G
    class: sm_86_a10g
    sm_count: 80
    datasheet_clock_mhz: 1710
    memory_gb_s: 600
    power_w: 300
    datasheet_tflops: {f16_f32: 70, bf16: 70, tf32: 35, s8: 140, s4: 280}
    sources: [a10g]
  orin:
    name: Jetson AGX Orin 64GB
    driver_name: Orin
    class: sm_87
    sm_count: 16
    datasheet_clock_mhz: 1300
    memory_gb_s: 204.8
    power_w: 60
    datasheet_tflops: {f16_f16: 43, s8: 85}
    sources: [orin]
  rtx4090:
    name: RTX 4090
    driver_name: RTX 4090
    class: sm_89_geforce
    sm_count: 128
    datasheet_clock_mhz: 2520
    memory_gb_s: 1008
    power_w: 450
    datasheet_tflops: {f16_f16: 330.3, f16_f32: 165.2, bf16: 165.2, tf32: 82.6, s8: 660.6, s4: 1321.2, fp8_f16: 660.6, fp8_f32: 330.3}
    sources: [ada_wp, luo]
  l4:
    name: L4
    driver_name: L4
    class: sm_89_pro
    sm_count: 58
    datasheet_clock_mhz: 2040
    memory_gb_s: 300
    power_w: 72
    datasheet_tflops: {f16_f32: 121, bf16: 121, tf32: 60, s8: 242.5, fp8_f16: 242.5}
    sources: [l4, spec_list]
  l40s:
    name: L40S
    driver_name: L40S
    class: sm_89_pro
    sm_count: 142
    datasheet_clock_mhz: 2520
    memory_gb_s: 864
    power_w: 350
    datasheet_tflops: {f16_f32: 362.05, bf16: 362.05, tf32: 183, s8: 733, fp8_f16: 733}
    sources: [l40s, stas, spec_list]
  l40:
    name: L40
    driver_name: L40
    class: sm_89_l40
    sm_count: 142
    datasheet_clock_mhz: 2490
    memory_gb_s: 864
    power_w: 300
    datasheet_tflops: {f16_f32: 181.05, bf16: 181.05, tf32: 90.5, s8: 362, s4: 724, fp8_f16: 362}
    sources: [l40]
  rtx6000ada:
    name: RTX 6000 Ada
    driver_name: RTX 6000 Ada
    class: sm_89_pro
    sm_count: 142
    datasheet_clock_mhz: 2505
    memory_gb_s: 960
    power_w: 300
    datasheet_tflops: {bf16: 364}
    sources: [rtx_pro_wp, spec_list]
  h100:
    name: H100 SXM5
    driver_name: H100(?! NVL| PCIe)
    class: sm_90
    sm_count: 132
    datasheet_clock_mhz: 1830
    max_clock_mhz: 1980
    f64_clock_mhz: 1980
    memory_gb_s: 3350
    power_w: 700
    datasheet_tflops: {f16_f32: 989.4, bf16: 989.4, tf32: 494.7, f64: 66.9, s8: 1978.9, fp8_f32: 1978.9}
    sources: [h100_wp, stas, cudnn_fe]
  h200:
    name: H200 SXM
    driver_name: H200(?! NVL)
    class: sm_90
    sm_count: 132
    datasheet_clock_mhz: 1830
    max_clock_mhz: 1980
    f64_clock_mhz: 1980
    memory_gb_s: 4800
    power_w: 700
    datasheet_tflops: {f16_f32: 989.5, bf16: 989.5, tf32: 494.5, f64: 67, s8: 1979, fp8_f32: 1979}
    sources: [stas, h100_wp]
  gh200:
    name: GH200
    driver_name: GH200
    class: sm_90
    sm_count: 132
    datasheet_clock_mhz: 1830
    max_clock_mhz: 1980
    f64_clock_mhz: 1980
    memory_gb_s: 4900
    power_w: 700
    datasheet_tflops: {f16_f32: 989.5, bf16: 989.5, tf32: 494.5, f64: 67, s8: 1979, fp8_f32: 1979}
    sources: [gh200, stas]
  h100-nvl:
    name: H100 NVL
    driver_name: H100 NVL
    class: sm_90
    sm_count: 132
    max_clock_mhz: 1785
    f64_clock_mhz: 1785
    memory_gb_s: 3900
    power_w: 400
    datasheet_tflops: {f16_f32: 835.5, bf16: 835.5, tf32: 417.5, f64: 60, s8: 1670.5, fp8_f32: 1670.5}
    sources: [h100_nvl, stas]
  h200-nvl:
    name: H200 NVL
    driver_name: H200 NVL
    class: sm_90
    sm_count: 132
    max_clock_mhz: 1785
    f64_clock_mhz: 1785
    memory_gb_s: 4800
    power_w: 600
    datasheet_tflops: {f16_f32: 835.5, bf16: 835.5, tf32: 417.5, f64: 60, s8: 1670.5, fp8_f32: 1670.5}
    sources: [h200_nvl]
  h800:
    name: H800 SXM5
    driver_name: H800(?! NVL| PCIe)
    class: sm_90
    cut_peaks: {f64: 2}
    sm_count: 132
    datasheet_clock_mhz: 1830
    max_clock_mhz: 1980
    memory_gb_s: 3350
    power_w: 700
    datasheet_tflops: {f16_f32: 989.5, bf16: 989.5, tf32: 494.5, s8: 1979, fp8_f32: 1979}
    sources: [h800]
  h20:
    name: H20
    driver_name: H20
    class: sm_90_h20
    sm_count: 78
    max_clock_mhz: 1980
    memory_gb_s: 4000
    power_w: 500
    datasheet_tflops: {f16_f32: 148, bf16: 148, tf32: 74, s8: 296, fp8_f32: 296}
    sources: [h20]
  h100-pcie:
    name: H100 PCIe
    driver_name: H100 PCIe
    class: sm_90
    sm_count: 114
    datasheet_clock_mhz: 1620
    max_clock_mhz: 1755
    memory_gb_s: 2000
    power_w: 350
    datasheet_tflops: {f16_f32: 756.5, bf16: 756.5, tf32: 378, s8: 1513, fp8_f32: 1513}
    sources: [h100_wp, luo, stas]
  h800-pcie:
    name: H800 PCIe
    driver_name: H800 PCIe
    class: sm_90
    cut_peaks: {f64: 2}
    sm_count: 114
    datasheet_clock_mhz: 1620
    max_clock_mhz: 1755
    memory_gb_s: 2000
    power_w: 350
    datasheet_tflops: {f16_f32: 756.5, bf16: 756.5, tf32: 378, s8: 1513, fp8_f32: 1513}
    sources: [luo, h800]
  b200:
    name: B200
    driver_name: B200
    class: sm_100
    sm_count: 148
    max_clock_mhz: 1965
    f64_clock_mhz: 1965
    memory_gb_s: 7700
    power_w: 1000
    datasheet_tflops: {f16_f32: 2250, bf16: 2250, tf32: 1125, f64: 37, s8: 4500, fp8_f32: 4500}
    sources: [b200_brief, stas]
  gb200:
    name: GB200
    driver_name: GB200
    class: sm_100
    sm_count: 152
    max_clock_mhz: 2062
    f64_clock_mhz: 2062
    memory_gb_s: 8000
    power_w: 1200
    datasheet_tflops: {f16_f32: 2500, bf16: 2500, tf32: 1250, f64: 40, s8: 5000, fp8_f32: 5000}
    sources: [b200_brief, stas, xla]
  b300:
    name: B300
    driver_name: B300
    class: sm_103
    sm_count: 148
    max_clock_mhz: 2032
    memory_gb_s: 7700
    power_w: 1100
    datasheet_tflops: {f16_f32: 2250, bf16: 2250, fp8_f32: 4500}
    sources: [b300, xla]
  gb300:
    name: GB300
    driver_name: GB300
    class: sm_103
    sm_count: 152
    max_clock_mhz: 2070
    memory_gb_s: 8000
    power_w: 1400
    datasheet_tflops: {f16_f32: 2500, bf16: 2500, fp8_f32: 5000}
    sources: [b300, xla]
  thor:
    name: Jetson AGX Thor
    driver_name: Thor
    class: sm_110
    sm_count: 20
    datasheet_clock_mhz: 1575
    memory_gb_s: 273
    power_w: 130
    datasheet_tflops: {f16_f32: 258, fp8_f32: 517}
    sources: [thor]
  rtx5090:
    name: RTX 5090
    driver_name: RTX 5090(?! D)  # which has as many SMs, and slower tensor cores
    class: sm_120_geforce
    sm_count: 170
    datasheet_clock_mhz: 2407
    memory_gb_s: 1792
    power_w: 575
    datasheet_tflops: {f16_f16: 419, f16_f32: 209.5, bf16: 209.5, tf32: 104.8, s8: 838, fp8_f16: 838, fp8_f32: 419}
    sources: [rtx_bw_wp]
  rtx5080:
    name: RTX 5080
    driver_name: RTX 5080
    class: sm_120_geforce
    sm_count: 84
    datasheet_clock_mhz: 2617
    memory_gb_s: 960
    power_w: 360
    datasheet_tflops: {f16_f16: 225.1, f16_f32: 112.6, bf16: 112.6, tf32: 56.3, s8: 450.2, fp8_f16: 450.2, fp8_f32: 225.1}
    sources: [rtx_bw_wp]
  rtx5070ti:
    name: RTX 5070 Ti
    driver_name: RTX 5070 Ti
    class: sm_120_geforce
    sm_count: 70
    datasheet_clock_mhz: 2452
    memory_gb_s: 896
    power_w: 300
    datasheet_tflops: {f16_f16: 175.8, f16_f32: 87.9}
    sources: [rtx_bw_wp]
  rtx5060ti:
    name: RTX 5060 Ti
    driver_name: RTX 5060 Ti
    class: sm_120_geforce
    sm_count: 36
    datasheet_clock_mhz: 2572
    memory_gb_s: 448
    power_w: 180
    sources: [rtx5060ti]
  rtxpro6000:
    name: RTX PRO 6000 Blackwell Workstation
    driver_name: RTX PRO 6000 Blackwell Workstation
    class: sm_120_pro
    sm_count: 188
    datasheet_clock_mhz: 2617
    memory_gb_s: 1792
    power_w: 600
    datasheet_tflops: {f16_f16: 503.8, f16_f32: 503.8, bf16: 503.8, tf32: 251.9, s8: 1007.6, fp8_f16: 1007.6, fp8_f32: 1007.6}
    sources: [rtx_pro_wp]
  rtxpro6000-maxq:
    name: RTX PRO 6000 Blackwell Max-Q
    driver_name: RTX PRO 6000 Blackwell Max-Q
    class: sm_120_pro
    sm_count: 188
    datasheet_clock_mhz: 2280
    memory_gb_s: 1792
    power_w: 300
    datasheet_tflops: {f16_f16: 438.9, f16_f32: 438.9, bf16: 438.9, tf32: 219.5, s8: 877.9, fp8_f16: 877.9, fp8_f32: 877.9}
    sources: [rtx_pro_wp]
  rtxpro6000-server:
    name: RTX PRO 6000 Blackwell Server
    driver_name: RTX PRO 6000 Blackwell Server
    class: sm_120_pro
    sm_count: 188
    max_clock_mhz: 2430
    memory_gb_s: 1597
    power_w: 600
    sources: [rtx_pro_server]
  gb10:
    name: GB10
    driver_name: GB10
    class: sm_121
    sm_count: 48
    memory_gb_s: 273
    power_w: 140
    datasheet_tflops: {e2m1: 500}
    sources: [spark]

# Secondary evidence was seen quoted, not in the original. Cards' names are those of the driver's list of
# supported products. FluidX3D's README (github.com/ProjectPhysX/FluidX3D) tables the bandwidth of most cards,
# and their f32 rate, which gives SMs x clock.
sources:
  a100_blog:
    title: NVIDIA Ampere Architecture In-Depth, GPU comparison table
    url: https://developer.nvidia.com/blog/nvidia-ampere-architecture-in-depth/
    evidence: secondary
  cornell:
    title: Cornell Virtual Workshop, V100 tensor cores
    url: https://cvw.cac.cornell.edu/gpu-architecture/gpu-example-tesla-v100/tensor_cores
    evidence: secondary
  turing_blog:
    title: NVIDIA Turing Architecture In-Depth, Table 1
    url: https://developer.nvidia.com/blog/nvidia-turing-architecture-in-depth/
    evidence: secondary
  sun:
    title: Sun et al., Tables 3-5 and Table 3 caption
    url: https://arxiv.org/abs/2206.02874
    evidence: primary
  luo:
    title: Luo et al., Tables III, VI, VII
    url: https://arxiv.org/abs/2402.13499v1
    evidence: primary
  ga102_wp:
    title: NVIDIA GA102 whitepaper, Table 3 (A6000), Table 9 (RTX 3090)
    url: https://www.nvidia.com/content/PDF/nvidia-ampere-ga-102-gpu-architecture-whitepaper-v2.pdf
    evidence: secondary
  ada_wp:
    title: NVIDIA Ada whitepaper v2.02, Appendix A Table 2
    url: https://images.nvidia.com/aem-dam/Solutions/geforce/ada/nvidia-ada-gpu-architecture.pdf
    evidence: secondary
  l40s:
    title: NVIDIA L40S specifications
    url: https://www.nvidia.com/en-us/data-center/l40s/
    evidence: secondary
  l40:
    title: NVIDIA L40 datasheet
    url: https://resources.nvidia.com/en-us-l40/l40-datasheet
    evidence: secondary
  l4:
    title: NVIDIA L4 specifications
    url: https://www.nvidia.com/en-us/data-center/l4/
    evidence: secondary
  h100_wp:
    title: NVIDIA H100 whitepaper V1.04, Table 3
    url: https://resources.nvidia.com/en-us-hopper-architecture
    evidence: secondary
  stas:
    title: Bekman, ML Engineering, TFLOPS and clock tables
    url: https://github.com/stas00/ml-engineering/blob/744d01e18b79512572f64a6bbd8b5f4a725203a7/compute/accelerator/README.md
    evidence: secondary
  cudnn_fe:
    title: 'NVIDIA cudnn-frontend benchmark tables (FLOPs/clk/SM: sm90 4096, sm100 8192, sm100 mxfp8 16384)'
    url: https://github.com/NVIDIA/cudnn-frontend/pull/650
    evidence: primary
  b200_brief:
    title: NVIDIA Blackwell Technical Brief V2.1, Table 3; 148 SMs from arXiv 2512.02189
    url: https://resources.nvidia.com/en-us-blackwell-architecture
    evidence: secondary
  rtx_bw_wp:
    title: NVIDIA RTX Blackwell whitepaper, Appendix A Table 3
    url: https://images.nvidia.com/aem-dam/Solutions/geforce/blackwell/nvidia-rtx-blackwell-gpu-architecture.pdf
    evidence: secondary
  rtx_pro_wp:
    title: NVIDIA RTX PRO Blackwell whitepaper v1.0, Table 4
    url: https://www.nvidia.com/content/dam/en-zz/Solutions/design-visualization/quadro-product-literature/NVIDIA-RTX-Blackwell-PRO-GPU-Architecture-v1.0.pdf
    evidence: secondary
  v100:
    title: A table of NVIDIA's datasheets; the V100S's clock is that of its 16.4 TFLOP/s in f32
    url: https://github.com/winston-zhang-orz/gpu-specs/blob/097f0fb34b7530bb7aa83535e5170a4c6701b5d7/specs.md
    evidence: secondary
  a800:
    title: A third-party list of the A800's cores, clock and rates, which are the A100's
    url: https://hmc-tech.com/gpu/nvidia-a800-vs-nvidia-t40
    evidence: secondary
  a30:
    title: NVIDIA A30 specifications, as quoted by Arthur Chiao; SMs and clock as a card reports them to FluidX3D
    url: https://github.com/ArthurChiao/arthurchiao.github.io/blob/9bd818ffbba873dbe525e11776b8e933f653b629/_posts/2023-10-25-gpu-data-sheets.md
    evidence: secondary
  a10g:
    title: NVIDIA A10G datasheet, as quoted by Baseten
    url: https://www.baseten.co/blog/nvidia-a10-vs-a10g-for-ml-model-inference/
    evidence: secondary
  orin:
    title: NVIDIA Jetson AGX Orin specifications, halved from the sparse 170 TOPS and 85 TFLOP/s
    url: https://www.nvidia.com/en-us/autonomous-machines/embedded-systems/jetson-orin/
    evidence: secondary
  gh200:
    title: NVIDIA GH200 datasheet
    url: https://nvdam.widen.net/s/rrgqqnpbz8/grace-datasheet-gh200-grace-hopper-superchip-3773000
    evidence: secondary
  h100_nvl:
    title: NVIDIA H100 specifications, halved from the sparse figures
    url: https://www.nvidia.com/en-us/data-center/h100/
    evidence: secondary
  h200_nvl:
    title: NVIDIA H200 specifications, halved from the sparse figures
    url: https://www.nvidia.com/en-us/data-center/h200/
    evidence: secondary
  h800:
    title: NVIDIA H800 datasheet; its dense rate and bandwidth as FlashMLA's authors give them
    url: https://github.com/deepseek-ai/FlashMLA/issues/75
    evidence: secondary
  h20:
    title: TileOPs' profile of the H20, whose GEMMs reach 95% of these figures
    url: https://github.com/tile-ai/TileOPs/pull/1658
    evidence: secondary
  xla:
    title: XLA's device descriptions, which hold what the driver reports of each card
    url: https://github.com/openxla/xla/tree/0fdbab37def28f4f0812b4a2f8f0339b77456734/xla/backends/gpu/target_config/specs
    evidence: primary
  b300:
    title: NVIDIA HGX B300 and GB300 NVL72 specifications, for one GPU and dense
    url: https://www.nvidia.com/en-us/data-center/hgx/
    evidence: secondary
  thor:
    title: NVIDIA Jetson Thor (T5000) specifications, halved from the sparse figures
    url: https://www.nvidia.com/en-us/autonomous-machines/embedded-systems/jetson-thor/
    evidence: secondary
  rtx5060ti:
    title: TechPowerUp's 23.7 TFLOP/s in f32, which gives SMs x clock; the bandwidth is 128 bits at 28 Gbit/s
    url: https://github.com/huggingface/huggingface.js/pull/1369
    evidence: secondary
  rtx_pro_server:
    title: NVIDIA RTX PRO 6000 Blackwell Server Edition specifications, which give no dense tensor rate; the clock is the highest that owners report
    url: https://www.nvidia.com/en-us/data-center/rtx-pro-6000-blackwell-server-edition/
    evidence: secondary
  spark:
    title: NVIDIA DGX Spark specifications
    url: https://www.nvidia.com/en-us/products/workstations/dgx-spark/
    evidence: secondary
  lei_mao:
    title: Lei Mao, CuTe MMA benchmark, every sm_120 kind on an RTX 5080
    url: https://github.com/leimao/CUTLASS-Examples/tree/2c80bccb85e9e085a9238e7bcd6dda042fe6731f/examples/cute_mma_benchmark
    evidence: primary
  spec_list:
    title: A third-party list, used only where SMs x clock x rate gives its figure
    url: null
    evidence: secondary
