-- Every row with its `speed`: the one figure by which rows are ranked, compared and searched.
-- `_runs` has each run's `run_number`, oldest first, and the name and version of its custom kernel.
CREATE VIEW _scored AS
SELECT *,
    CASE WHEN whole THEN coalesce(nullif(tflops, 0), 1 / nullif(time_us, 0))
         WHEN status = 'ok' THEN coalesce(
             if(rate_column = 'bytes_per_clk_per_sm', bytes_per_clk_per_sm, NULL),
             fma_per_clk_per_sm, bytes_per_clk_per_sm, tflops)
         WHEN status = 'predicted' THEN model_fma_per_clk_per_sm END AS speed,
    fill IS NOT DISTINCT FROM 'zeros' AS on_zeros,
    cache IS NOT DISTINCT FROM 'warm' AS is_warm,
    status = 'ok' AND verified IS NOT TRUE AS unverified,
    -- The problem without its conditions. A row that failed has it too.
    (gpu_name, gpu_uuid IS NULL, workload, kernel, $problem_axes) AS task,
    if(whole, $conditions, []) AS conditions,
    coalesce(kernel_version, kernel_hash, cublas_version) AS version,
    hash(gpu_name, gpu_uuid IS NULL, workload, point_id, version) AS point_key,
    hash(gpu_name, gpu_uuid IS NULL, coalesce(kernel, point_id)) AS lineage,
    ($chosen) IS TRUE AS is_chosen
FROM (
    -- Events time whole launches: those of any kernel but a loop that fills one resident wave.
    SELECT *, status = 'ok' AND coalesce(
        rate_column NOT IN $loop_rates OR time_us = event_time_us OR grid_blocks <> blocks_per_sm * sm_count,
        false) AS whole
    FROM (
        -- A workload that this program lacks is ranked by what its rows have.
        SELECT results.*, run_number, kernel_version, if(workload IN $custom, coalesce(kernel, sweep), NULL) AS kernel,
            CASE $rate_columns WHEN coalesce(tflops, time_us) IS NOT NULL THEN 'tflops'
                WHEN fma_per_clk_per_sm IS NULL AND bytes_per_clk_per_sm IS NOT NULL THEN 'bytes_per_clk_per_sm'
                ELSE 'fma_per_clk_per_sm' END AS rate_column
        FROM results LEFT JOIN _runs USING (run_id))) results;
