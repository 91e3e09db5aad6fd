-- Adds `speed` to the rows: the one figure by which they are ranked, compared and searched.
-- DuckDB runs this on stored rows and SQLite on a search's new ones, so it keeps to the SQL that both have.
SELECT *,
    -- Within one problem TFLOP/s rank as the time does, and they still hold across sizes.
    CASE WHEN by_time THEN coalesce(nullif(tflops, 0), 1.0 / nullif(time_us, 0))
         WHEN status = 'ok' THEN coalesce(
             CASE WHEN rate_column = 'bytes_per_clk_per_sm' THEN bytes_per_clk_per_sm END,
             fma_per_clk_per_sm, bytes_per_clk_per_sm, tflops)
         WHEN status = 'predicted' THEN coalesce(model_fma_per_clk_per_sm, model_tflops) END AS speed
FROM (
    -- Every kernel is ranked by time, but a loop that counts its own cycles and fills one resident wave.
    SELECT *, status = 'ok' AND coalesce(
        rate_column NOT IN $loop_rates OR time_us = event_time_us OR grid_blocks <> blocks_per_sm * sm_count,
        false) AS by_time
    FROM $rows)
