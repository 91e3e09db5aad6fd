-- What a verdict needs of each row. Only an `ok` row has measures, and here a prediction counts as one.
SELECT $columns, nullif(if(is_predicted, model_time_us, time_us), 0) AS time_us, clock, sms, work,
    CASE WHEN is_predicted THEN model_tflops WHEN by_time THEN speed ELSE coalesce(tflops, speed * sms * clock, speed) END AS rate,
    if(by_time OR is_predicted, speed / clock, speed * coalesce(sms, 1)) AS per_cycle,
    -- Whether its rate moves with the clock. That of a kernel that waits for memory need not.
    if(by_time, bound = 'compute', operands IS DISTINCT FROM 'global') IS TRUE AS follows_clock,
    -- The standard error of its time. A disturbance only adds time, so a slow stray sample is no noise.
    least(coalesce(noise, 0) / sqrt(greatest(len(samples_us), 1)),
        if(len(samples_us) > 2, 1 - list_min(samples_us) / nullif(time_us, 0), NULL)) AS noise
FROM (
    SELECT * REPLACE (nullif(tflops, 0) AS tflops, coalesce(sass_hash, kernel_name) AS sass_hash,
            if(status = 'predicted', 'ok', status) AS status), gpu_uuid IS NULL AS is_predicted,
        nullif(sm_clock_mhz, 0) AS clock, coalesce(nullif(sms_used, 0), sm_count)::DOUBLE AS sms,
        coalesce(nullif(fma_per_clk_per_sm, 0), nullif(bytes_per_clk_per_sm, 0), if(is_predicted, model_fma_per_clk_per_sm, NULL)) AS work
    FROM _scored)
