-- Chooses the rows that a report is made of. Whatever the store's size, they fit in memory.
-- A `scope` is what the page's run filter selects: 0 is all runs, and rows.py lists the others.

CREATE MACRO described(source) AS TABLE
SELECT *, hash(scope, predicted, gpu, workload, kernel, instruction, input_type) AS kind,  -- each has a finding
    hash(kind, shape, accumulate_type, operands) AS loop,
    hash(scope, predicted, gpu, workload, kernel, $setup, if(kernel IS NULL, params, NULL)) AS setup,
    -- A kernel and its baseline agree in `problem_key`. For a custom kernel that is only the product.
    hash(scope, predicted, gpu, shape, input_type, cache, mode, on_zeros, batch, groups) AS product,
    if(is_loop OR shape IS NULL, NULL, if(kernel IS NULL, hash(setup, shape), product)) AS problem_key,
    -- The rows of a cell would fall on one mark, and are ranked by speed alone.
    hash(kind, setup, shape, standing, if(is_loop,
        hash(operands, smem_padding, cluster, warps_per_block, blocks_per_sm, warps_per_sm, ilp),
        hash(label, (tflops / gb_per_s)::FLOAT))) AS cell
FROM (
    SELECT * REPLACE ($filled), status = 'predicted' OR (gpu_uuid IS NULL AND status <> 'ok') AS predicted,
        rate_column IN $loop_rates AS is_loop, hash(scope, run_id, gpu, gpu_uuid, point_id, repeat) AS row_key,
        hash(on_zeros, unverified, is_warm, by_time, mode, speed IS NULL) AS standing,
        CASE status WHEN 'ok' THEN fma_per_clk_per_sm WHEN 'predicted' THEN model_fma_per_clk_per_sm END AS any_fma,
        if(status = 'ok', tflops, model_tflops) AS any_tflops,
        if(status = 'ok', time_us, model_time_us) AS any_time_us
    FROM query_table(source) WHERE is_chosen);

CREATE TABLE counts AS
SELECT scope, run_id, run_number, sweep, tag, predicted, gpu, driver_version, nvrtc_version, workload, instruction,
    input_type, mode, status, count(*) AS size
FROM described('_scored') GROUP BY ALL;

-- One row stands for all that lack a result for one reason. A rejected or failed point stands for itself.
CREATE TABLE reasons AS
SELECT min(row_key) AS row_key, count(*) AS size, status IN ('rejected', 'failed') AS is_fault
FROM described('_scored') WHERE status NOT IN ('ok', 'predicted')
GROUP BY scope, kind, status, reason, if(status IN ('rejected', 'failed'), hash(point_id, gpu_uuid), 0)
QUALIFY row_number() OVER (PARTITION BY scope ORDER BY is_fault DESC, size DESC, min(row_key)) <= $max_reasons;

-- Each cell's best speed. There may be millions, so this has only plain numbers, which DuckDB can spill.
CREATE TABLE cells AS
SELECT cell, scope, kind, is_loop, standing, unconfirmed, on_zeros, unverified, problem_key,
    if(is_loop, loop, hash(shape)) AS lot, if(is_loop, hash(warps_per_sm, ilp), 0) AS launch,
    (workload, instruction) IN $baselines IS TRUE AS is_baseline, if(is_baseline, product, 0) AS product,
    $is_plain AS is_plain, accumulate_type = 'f16' AS is_narrow, max(speed) AS speed, max(any_tflops) AS tflops
FROM described('_ranked') WHERE is_median OR (is_loop AND speed IS NULL) GROUP BY ALL;

-- Cells are kept by the lot: a whole loop, the fastest first, or a shape, at random. Kinds take turns.
CREATE TABLE lots AS
SELECT kind, lot, tried, sum(size) OVER (PARTITION BY scope, is_loop ORDER BY turn, kind) - size < $max_cells AS is_kept
FROM (
    SELECT scope, is_loop, kind, lot, count(*) AS size, count(DISTINCT launch) FILTER (is_loop AND speed > 0) AS tried,
        row_number() OVER (PARTITION BY kind ORDER BY if(is_loop, max(speed), 0) DESC, lot) AS turn
    FROM cells GROUP BY scope, is_loop, kind, lot);
CREATE TABLE tops AS
SELECT cell AS top_cell, speed AS top_speed FROM cells SEMI JOIN (FROM lots WHERE is_kept) USING (kind, lot)
UNION SELECT arg_max(cell, speed), max(speed) FROM cells GROUP BY kind, standing, unconfirmed;

-- A custom kernel meets the baseline's plain problem, into the wide accumulator, if that ran.
CREATE TABLE baselines AS
SELECT problem_key, arg_min(tflops, (NOT is_plain, is_narrow, unverified, -tflops)) AS baseline_tflops
FROM (SELECT * REPLACE (unnest([problem_key, product]) AS problem_key) FROM cells WHERE is_baseline AND tflops > 0)
GROUP BY ALL;
CREATE VIEW shares AS
SELECT kind, on_zeros, count(*) AS cases, geomean(share) AS mean_share, min(share) AS min_share, max(share) AS max_share
FROM (
    SELECT kind, on_zeros, problem_key, arg_min(tflops / baseline_tflops, (unverified, -tflops)) AS share
    FROM cells JOIN baselines USING (problem_key) WHERE NOT is_baseline AND tflops > 0 GROUP BY ALL)
GROUP BY ALL;

-- One pass takes the best row of each kept cell, an even sample of each mode, and some searches and winners.
CREATE TABLE chosen AS
WITH strides AS (
    SELECT scope AS its_scope, mode AS its_mode, ceil(sum(size) / $max_dots)::UBIGINT AS stride
    FROM counts WHERE status = 'ok' GROUP BY ALL),
searches AS (
    SELECT DISTINCT scope AS search_scope, hash(scope, run_id, gpu, problem_id) AS search FROM _scored
    WHERE $is_tuned AND is_chosen AND problem_id IS NOT NULL ORDER BY ALL LIMIT $max_searches),
winners AS (
    SELECT row_key, true AS is_winner, gain, ties, confirmed FROM described('_winners')
    WHERE $is_tuned AND coalesce(kernel, config) IS NOT NULL ORDER BY scope, row_key LIMIT $max_cells)
SELECT $columns, m, n, k, gpu_name, gpu_model, arch, repeat, step, warps_per_sm, peak_fma_per_clk_per_sm,
    fraction_of_peak, roof_tflops, roof_gb_per_s, run_number, speed, median_speed, is_median, by_time, on_zeros,
    is_warm, unverified, scope, predicted, row_key, kind, loop, setup, standing, problem_key, is_loop, any_fma,
    any_tflops, any_time_us, search, size, is_fault, is_winner, gain, ties, confirmed, $place AS place,
    top_cell IS NOT NULL AND (is_median OR speed IS NULL) AS is_top, status = 'ok' AND row_key % stride = 0 AS is_dot,
    step > 0 AND repeat = 0 AND search IS NOT NULL AS is_searched,
    is_dot OR is_searched OR is_winner OR size > 0 AS is_extra
FROM described('_ranked') LEFT JOIN reasons USING (row_key) LEFT JOIN winners USING (row_key)
LEFT JOIN searches ON search = hash(scope, run_id, gpu, problem_id)
LEFT JOIN tops ON cell = top_cell AND speed IS NOT DISTINCT FROM top_speed
LEFT JOIN strides ON scope = its_scope AND mode IS NOT DISTINCT FROM its_mode
WHERE is_top OR is_extra QUALIFY rank() OVER (PARTITION BY if(is_extra, row_key, cell) ORDER BY place) = 1;

-- A sustained loop does a little more in a cycle, at a lower clock. In `rank`, bursts lead all the same.
CREATE TABLE sample AS
SELECT *, hash($point) AS words_key, dense_rank() OVER (ORDER BY run_id, gpu, gpu_uuid, point_id, repeat) - 1 AS row_id,
    row_number() OVER (ORDER BY NOT is_median, on_zeros, unverified, mode = 'sustained' IS TRUE, place, gpu) AS rank
FROM chosen NATURAL LEFT JOIN baselines NATURAL LEFT JOIN shares
NATURAL LEFT JOIN (SELECT lot AS loop, tried FROM lots WHERE tried > 0)
NATURAL LEFT JOIN (
    SELECT gpu_name, status, instruction, shape, input_type, accumulate_type, operands,
        warps_per_sm AS least_warps, ilp AS least_ilp
    FROM _saturation('chosen'));
