-- Ranks the rows of `_scored`. docs/results.md describes the views `best` and `saturation`.

-- A wrong answer bars a point for good, and a failure bars it in that run.
CREATE TABLE _barred AS
SELECT DISTINCT if(status = 'rejected', point_key, hash(run_id, gpu_name, point_id)) AS key
FROM _scored WHERE status IN ('rejected', 'failed');
-- Only a kernel's newest version competes: that of a custom kernel as a whole, or of any other point.
INSERT INTO _barred
SELECT hash(lineage, version) FROM _scored WHERE $has_versions AND is_chosen AND version IS NOT NULL
GROUP BY lineage, version QUALIFY max(run_number) < max(max(run_number)) OVER (PARTITION BY lineage);

CREATE VIEW _competing AS
FROM _scored WHERE is_chosen AND speed IS NOT NULL AND point_key NOT IN (FROM _barred)
    AND hash(run_id, gpu_name, point_id) NOT IN (FROM _barred)
    AND NOT ($has_versions AND hash(lineage, version) IN (FROM _barred));

-- Each competing point's median speed, the slower of two. A search's re-measurements replace its samples,
-- since those were chosen for being fast.
CREATE TABLE _points AS
WITH totals AS MATERIALIZED (
    SELECT point_key, min(speed) AS slowest, count(*) AS rows, count(turn) AS turns,
        bool_and(problem_id IS NOT NULL) AS only_searched
    FROM _competing GROUP BY point_key)
SELECT point_key, coalesce(median_speed, slowest) AS median_speed, turns,
    only_searched AND turns < $turns AS unconfirmed
FROM totals LEFT JOIN (
    SELECT point_key, coalesce(quantile_disc(speed, 0.5) FILTER (turn > 0), quantile_disc(speed, 0.5)) AS median_speed
    FROM _competing SEMI JOIN (FROM totals WHERE rows > 2 OR turns > 0) USING (point_key)
    GROUP BY point_key) USING (point_key);

-- One search may have several problems that differ only in a tuning axis. Those stay apart.
CREATE TABLE _split AS
SELECT DISTINCT hash(task, conditions) FROM _scored WHERE $has_search AND speed IS NOT NULL
GROUP BY run_id, task, conditions HAVING min(problem_id) < max(problem_id);

-- The chosen rows. One that `counts` is its point's median row. Rows compete within a `problem`.
CREATE VIEW _ranked AS
SELECT *, (speed = median_speed AND (turns = 0 OR turn > 0)) IS TRUE AS counts,
    (task, conditions, if($has_search AND hash(task, conditions) IN (FROM _split), problem_id, NULL)) AS problem
FROM _scored LEFT JOIN _points USING (point_key) WHERE is_chosen;

CREATE TABLE _searches AS $searches;

-- The best row of each problem. Only the rows that tie for a top score are sorted.
CREATE VIEW _winners AS
WITH counted AS NOT MATERIALIZED (FROM _ranked WHERE counts),
firsts AS (
    FROM counted
    WHERE hash(problem, ($score)) IN (SELECT hash(problem, min(($score))) FROM counted GROUP BY problem)
    QUALIFY row_number() OVER (PARTITION BY problem ORDER BY $place) = 1)
-- Zero-filled operands win only where the problem never ran on random ones.
FROM firsts LEFT JOIN _searches USING (problem, problem_id, point_id)
QUALIFY NOT on_zeros OR bool_and(on_zeros) OVER (PARTITION BY task);

CREATE VIEW best AS
SELECT gpu_name, workload, instruction, shape, input_type, accumulate_type,
    tflops, fma_per_clk_per_sm, fraction_of_peak, bytes_per_clk_per_sm,
    warps_per_block, blocks_per_sm, warps_per_sm, ilp, operands, tile, stages, cluster,
    fill, mode, params, sweep, run_id, point_id, time_us, cache, output_type, grid_blocks, iterations,
    CASE WHEN whole THEN 'time' ELSE 'work per cycle' END AS ranked_by, verified, flags,
    label, m, n, k, $gemm_form, split_k, swap, multicast, prefetch, smem_padding,
    gb_per_s, fraction_of_roof, bound, config, gain, ties, confirmed, split_in, overlap
FROM _winners WHERE status = 'ok'
ORDER BY gpu_name, workload, instruction, input_type, accumulate_type, m, n, k, on_zeros, is_warm, problem;

CREATE VIEW saturation AS
WITH measured AS NOT MATERIALIZED (
    FROM _ranked WHERE counts AND status = 'ok' AND rate_column = 'fma_per_clk_per_sm' AND NOT whole),
tops AS (
    SELECT gpu_name, instruction, shape, input_type, accumulate_type, operands, unverified,
        max(fma_per_clk_per_sm) AS best_fma_per_clk_per_sm
    FROM measured GROUP BY ALL)
SELECT DISTINCT ON (gpu_name, instruction, shape, input_type, accumulate_type, operands)
    gpu_name, instruction, shape, input_type, accumulate_type, operands, warps_per_sm, ilp,
    fma_per_clk_per_sm, best_fma_per_clk_per_sm, fraction_of_peak,
    warps_per_block, blocks_per_sm, run_id, point_id
FROM measured NATURAL JOIN tops
WHERE fma_per_clk_per_sm >= $saturated * best_fma_per_clk_per_sm
ORDER BY gpu_name, instruction, input_type, accumulate_type, m, n, k, operands, unverified,
    warps_per_sm * ilp, warps_per_sm, fma_per_clk_per_sm DESC, point_id, run_id;
