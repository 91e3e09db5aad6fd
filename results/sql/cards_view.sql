-- The view `cards`, which docs/check-a-fleet.md describes: each GPU of each run, with a summary of its rows.
CREATE VIEW cards AS FROM _cards LEFT JOIN (
    SELECT run_id, gpu_uuid, count(*) FILTER (status = 'ok') AS ok_rows, count(*) FILTER (NOT verified) AS wrong_rows,
        max(temperature_c) AS max_temperature_c, max(power_w) AS max_power_w,
        list_sort(list_distinct(flatten(list(DISTINCT throttle_reasons)))) AS throttle_reasons
    FROM results GROUP BY ALL) USING (run_id, gpu_uuid)
ORDER BY created_at, host, gpu_uuid
