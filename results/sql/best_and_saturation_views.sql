-- The views `best` and `saturation`, which docs/results.md describes. `best` ends in any axes that it does not name.
CREATE VIEW best AS
SELECT gpu_name, workload, instruction, shape, input_type, accumulate_type,
    tflops, fma_per_clk_per_sm, fraction_of_peak, bytes_per_clk_per_sm,
    warps_per_block, blocks_per_sm, warps_per_sm, ilp, operands, tile, stages, cluster,
    fill, mode, params, sweep, run_id, point_id, time_us, cache, output_type, grid_blocks, iterations,
    CASE WHEN by_time THEN 'time' ELSE 'work per cycle' END AS ranked_by, verified, flags,
    label, m, n, k, layout, batch, groups, routing, scaling, split_k, swap, multicast, prefetch, smem_padding,
    gb_per_s, fraction_of_roof, bound, config, gain, ties, confirmed, split_in, overlap, $other_axes
FROM (SELECT * REPLACE ($filled) FROM _winners) WHERE status = 'ok'
ORDER BY gpu_name, workload, instruction, input_type, accumulate_type, m, n, k, on_zeros, is_warm, problem;

-- The least launch that comes near each loop's best rate. Predictions have rows of their own.
CREATE MACRO _saturation(ranked) AS TABLE
WITH loops AS NOT MATERIALIZED (FROM query_table(ranked) WHERE is_median AND rate_column = 'fma_per_clk_per_sm' AND NOT by_time),
tops AS (
    SELECT gpu_name, status, instruction, shape, input_type, accumulate_type, operands, unverified,
        max(speed) AS best_fma_per_clk_per_sm
    FROM loops GROUP BY ALL)
SELECT DISTINCT ON (gpu_name, status, instruction, shape, input_type, accumulate_type, operands)
    gpu_name, instruction, shape, input_type, accumulate_type, operands, warps_per_sm, ilp,
    fma_per_clk_per_sm, best_fma_per_clk_per_sm, fraction_of_peak,
    warps_per_block, blocks_per_sm, run_id, point_id, status
FROM loops NATURAL JOIN tops
WHERE speed >= $saturated * best_fma_per_clk_per_sm
ORDER BY gpu_name, instruction, input_type, accumulate_type, m, n, k, operands, unverified,
    warps_per_sm * ilp, warps_per_sm, speed DESC, point_id, run_id;
CREATE VIEW saturation AS SELECT * EXCLUDE (status) FROM _saturation('_ranked') WHERE status = 'ok';
