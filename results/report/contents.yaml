# The page's words. A block's `columns` name the fields of its marks, for its axes, table and CSV file.
# Its `encoding` adds to that of its `drawing` in drawings.yaml. A chart's name is what `--chart` takes.
questions:
  How fast can the tensor cores go?: [best-loops, saturation, to-saturate, occupancy]
  How do GPUs, instructions and types compare?: [architectures, instructions, accumulators]
  How long does the model spend in GEMMs?: [best-models, model, tokens]
  Which settings won?: [winners, search, axes]
  How fast are whole kernels?: [best-kernels, gemm, layers, roofline]
  How fast are loads from shared memory?: [best-loads, loads]
  What did the clock and the power do?: [clock-power]
  Which points have no result?: [missing]
  Where do the rows come from?: [runs]
channels:
  - &log {scale: {type: log, base: 2}, axis: {format: ",.4~r"}}
  - &rows {scale: {type: log, base: 4, nice: false, padding: 8}, axis: {grid: false, format: ",d"}}
  - &warps {scale: {type: log, nice: false, padding: 8}, axis: {grid: false, format: d, tickCount: 20, values: [1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64]}}
  - &named {title: null, legend: {columns: 2, labelLimit: 135}}
blocks:
  best-loops: &cards
    title: Best rate of each instruction and type
    caption: FMA/clk/SM is the multiply-adds that one SM does in a clock cycle; unlike TFLOP/s, it does not follow the clock.
      Loops are ranked by it. ilp is the independent accumulators of each warp, and "least within 95%" the fewest warps × ilp
      that reach 95% of the best. A burst is a short run, whose clock is higher than under sustained load. A point that was
      measured again counts by its median. Sparse rates count the skipped zeros.
    drawing: cards
    columns: {gpu_name: gpu, subject: subject, rate: result, tokens: tokens (M), value: ms}
  saturation:
    title: Throughput against warps per SM
    caption: Multiply-adds per clock and SM, by ilp, the independent accumulators of each warp. Filled dots are measured;
      dashed lines and hollow dots are predicted. The black line is the peak.
    drawing: lines
    rows: 2
    columns: {x: warps per SM, series: ilp, value: FMA/clk/SM, guide: predicted, peak: peak}
    encoding: {x: *warps}
  to-saturate:
    title: Warps × ilp needed to saturate
    caption: The least warps per SM × independent accumulators (ilp), of those tried, that come within 95% of the best. Hollow bars are predicted.
    drawing: bars
    columns: {label: architecture and GPU, value: warps per SM × ilp, text: launch}
  occupancy:
    title: Warps per block × blocks per SM
    caption: Multiply-adds per clock and SM, above the occupancy. Darker is nearer the peak, ≈ is predicted, and × has no result.
    drawing: cells
    columns: {label: warps per block, x: blocks per SM, value: FMA/clk/SM, occupancy: occupancy}
  architectures:
    title: Architectures, per clock and SM
    caption: Each GPU's best multiply-adds per clock and SM. Filled bars are measured and hollow ones predicted.
      The tick is the peak, and a diamond a figure published by others.
    drawing: bars
    columns: {label: architecture and GPU, value: FMA/clk/SM, peak: peak, published: published by others, source: source}
  instructions:
    title: Instructions, per clock and SM
    caption: Each instruction's best multiply-adds per clock and SM, and its share of the peak (the tick). Hollow bars are predicted.
    drawing: bars
    columns: {label: instruction, value: FMA/clk/SM, peak: peak}
  accumulators:
    title: Accumulate types
    caption: The same work into each accumulator, at its best. FMA/clk/SM is multiply-adds per clock and SM. Hollow bars are predicted.
    drawing: bars
    columns: {label: kernel, value: rate}
  best-models:
    <<: *cards
    title: Total of each model
    caption: The linear layers of one forward pass on one GPU, each at its best time. Attention, norms and communication come on top.
      tp2 and ep2 mean one GPU's share of a model whose layers, or experts, are split over two. A GEMM's M is the tokens in the pass.
      cuBLAS makes a call for each expert, which is slower than a server's grouped kernel. Overlapped launches start before the last
      has ended. Where a time has a ±, it is predicted, and nine in ten such are within it.
  model:
    title: Time in GEMMs, side by side
    caption: One GPU's linear layers in a forward pass of this many tokens (M); tp2 is half of a model. Shorter is faster. Hollow bars are predicted, not measured.
    drawing: bars
    columns: {label: GPU and kernel, tokens: tokens (M), value: ms, error: relative error}
  tokens:
    title: Time in GEMMs against tokens
    caption: One GPU's linear layers in a forward pass; tp2 is half of a model. Dashed lines and hollow dots are predicted, not measured.
    drawing: lines
    columns: {x: tokens (M), series: GPU and kernel, value: ms}
    encoding: {x: *rows, y: *log, color: {title: null, legend: {columns: 1}}}
  winners:
    title: Best settings of each problem
    caption: A point that was measured more than once is ranked by its median.
    drawing: table
    columns: {device: GPU, problem_words: problem, settings: settings, any_time_us: µs, any_tflops: TFLOP/s, gain: over the default, ties: ties with, point_id: point_id}
  search:
    title: Best so far against points measured
    caption: A line for each search of a problem. A point that was measured again has its median.
    drawing: steps
    columns: {x: points measured, series: run, value: "% of the fastest"}
    encoding: {x: {axis: {tickMinStep: 1, format: d, grid: false}}, color: {title: null, legend: {columns: 1}}}
  axes:
    title: Which axes mattered
    caption: The share of the variance in speed that each searched axis explains alone. Shares overlap.
    drawing: bars
    columns: {label: axis, value: "% of the variance"}
  best-kernels:
    <<: *cards
    title: Best rate of each kernel and type
    caption: A burst is a short run, whose clock is higher than under sustained load. The GEMMs wmma, mma and wgmma are tcsweep's own,
      named for the instruction that they use. Where a rate has a ±, it is predicted, and nine in ten such are within it.
  gemm:
    title: GEMMs by shape
    caption: Each implementation's best rate by M×N×K (TOP/s for integers), and where cuBLAS ran too, its share of that, the tick. Hollow bars are predicted.
      With overlap a launch starts before the last has ended; cuBLAS's never do, so no share is given.
    drawing: bars
    marks_a_panel: 10
    columns: {label: M×N×K, value: TFLOP/s, peak: cuBLAS}
  layers:
    title: Time against M
    caption: Each layer's best time. Hollow dots are predicted. Under filled dots, the dashed line is the least that compute and memory
      bandwidth allow. In a model M is the tokens, and for experts those routed to all of them; groups is the number of experts.
    drawing: lines
    columns: {x: M, series: kernel, value: µs, guide: least by the roofs}
    encoding: {x: *rows, y: *log, color: *named}
  roofline:
    title: Roofline
    caption: Each problem's best rate against its work for each byte that it must move. The black line is what bandwidth and compute allow.
    drawing: dots
    columns: {label: shape, x: FLOP per byte, series: kernel, value: TFLOP/s}
    encoding: {x: *log, y: *log, color: *named}
  best-loads: {<<: *cards, title: Best rate of each load, caption: Bytes that one SM loads in one clock cycle.}
  loads:
    title: Shared-memory loads
    caption: Measured bytes per clock and SM, by ilp, the independent loads of each warp.
    drawing: lines
    columns: {x: warps per SM, series: ilp, value: bytes/clk/SM}
    encoding: {x: *warps}
  clock-power:
    title: Clock and power
    caption: Against the rate of each measured point, or of an even sample of many. The clock is the one that the kernel saw.
    drawing: dots
    columns: {x: TFLOP/s, series: load, value: MHz or W}
    encoding: {y: {title: null, scale: {zero: false, padding: 10}}, color: *named}
  missing:
    title: Reasons
    caption: A rejected point did not pass a check, and a failed one did not finish. The GPU lacks what an unsupported point asks for,
      and an infeasible one does not fit on it.
    drawing: table
    columns: {status: status, size: rows, device: GPU, point: point, reason: reason, fault: point_id}
  runs:
    title: Runs
    caption: The newest come first.
    drawing: table
    columns: {run_id: run, sweep: sweep, tag: tag, gpus: GPUs, driver: driver, nvrtc: NVRTC, size: rows, with_result: with a result}
