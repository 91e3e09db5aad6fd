-- A line for each card of side B that has rows: their counts, its first fault, and its worst point by each norm.
WITH counts AS (
    SELECT gpu_uuid, any_value(host) AS host, any_value(gpu_name) AS gpu_name, count(*) AS rows,
        count(*) FILTER (status = 'ok') AS measured, count(*) FILTER (NOT verified) AS wrong,
        arg_min(reason, row_id) FILTER (NOT verified) AS first_wrong,
        max(concat('a hardware slowdown', ' at ' || temperature_c::INT || ' °C', ' (', array_to_string(throttle_reasons, ', '), ')'))
            FILTER (list_has_any(throttle_reasons, ['hw_slowdown', 'hw_thermal', 'hw_power_brake'])) AS slowdown,
        count(*) FILTER (status = 'ok' AND verified IS NOT TRUE) AS unverified,
        arg_min(coalesce(reason, ''), row_id) FILTER (is_bug) AS bug,
        arg_min(status || ': ' || coalesce(reason, ''), row_id) FILTER (status <> 'ok') AS first_lacking
    FROM rows WHERE side = 'b' GROUP BY gpu_uuid),
first_faults AS (
    SELECT gpu_uuid AS card, sum(points) AS points, sum(bad) AS bad, min(row_id) AS row_id FROM faults GROUP BY ALL),
worsts AS (
    SELECT gpu_uuid AS card, is_baseline, sum(points) AS points, unnest(max(worst)) FROM worst_points GROUP BY gpu_uuid, is_baseline),
described AS (
    SELECT card, is_baseline, cause(worsts.rate, worsts.work, worsts.clock, worsts.sms) AS why,
        if(why = 'time' OR why LIKE '%clock%', ' (' || nullif(array_to_string(throttle_reasons, ', '), '') || ')', '') AS throttling,
        struct_pack(points, level, worsts.rate, worsts.work, worsts.clock, point := struct_pack($point_columns),
            cause := concat(if(is_baseline, 'against the baseline: ', ''),
                if(level = 2, concat(why, throttling), 'noise; run it again with more `repeats`'))) AS outcome
    FROM worsts JOIN (FROM rows WHERE side = 'b') USING (row_id))
SELECT counts.*, coalesce(points, 0) AS points,
    if(wrong > 0, 'wrong answers in ' || wrong, status || ' in ' || bad)
        || concat(' of ', counts.rows, ' rows: ', coalesce(first_wrong, reason)) AS fault,
    (SELECT count(*) FROM left_out WHERE left_out.gpu_name = hash(counts.gpu_name)) AS left_out,
    peers.outcome AS peers, baseline.outcome AS baseline
FROM counts
LEFT JOIN first_faults ON first_faults.card = hash(counts.gpu_uuid) LEFT JOIN (FROM rows WHERE side = 'b') USING (row_id)
LEFT JOIN described peers ON peers.card = hash(counts.gpu_uuid) AND NOT peers.is_baseline
LEFT JOIN described baseline ON baseline.card = hash(counts.gpu_uuid) AND baseline.is_baseline
