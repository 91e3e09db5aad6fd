-- `_runs` has each run's `run_number`, oldest first, and the name and version of its custom kernel.
CREATE VIEW _rated AS
SELECT results.*, run_number, kernel_version, if(workload IN $custom, coalesce(kernel, sweep), NULL) AS kernel,
    -- A workload that this program lacks is ranked by what its rows have.
    CASE $rate_columns WHEN coalesce(tflops, time_us) IS NOT NULL THEN 'tflops'
        WHEN fma_per_clk_per_sm IS NULL AND bytes_per_clk_per_sm IS NOT NULL THEN 'bytes_per_clk_per_sm'
        ELSE 'fma_per_clk_per_sm' END AS rate_column
FROM results LEFT JOIN _runs USING (run_id);

-- Every row with its speed, and with the keys by which rows compete.
CREATE $relation _scored AS
SELECT *,
    fill IS NOT DISTINCT FROM 'zeros' AS on_zeros,
    cache IS NOT DISTINCT FROM 'warm' AS is_warm,
    status = 'ok' AND verified IS NOT TRUE AS unverified,
    -- The problem without its conditions. A row that failed has it too.
    (gpu_name, gpu_uuid IS NULL, workload, kernel, CASE $problem_axes ELSE [point_id] END) AS task,
    if(by_time, CASE $conditions ELSE [] END, []) AS conditions,
    coalesce(kernel_version, kernel_hash, cublas_version) AS version,
    -- Kernels of two names may share a point. It has a median in each, and a wrong answer bars it in both.
    hash(gpu_name, gpu_uuid IS NULL, workload, point_id, version) AS code_key, hash(code_key, kernel) AS point_key,
    hash(gpu_name, gpu_uuid IS NULL, coalesce(kernel, point_id)) AS lineage,
    ($chosen
    ) IS TRUE AS is_chosen
FROM ($with_speed) results;
