-- Makes the table `$name`: one row for each value of `$keys` in `$rows`. It has their medians, and the
-- rest from the first row of the worst status, so that no failure is outvoted. Lone rows pass straight through.
CREATE OR REPLACE TABLE $name AS
WITH several AS MATERIALIZED (SELECT $keys FROM $rows GROUP BY ALL HAVING count(*) > 1),
pool AS (
    SELECT arg_min(row_id, (list_position(['rejected', 'failed', 'ok', 'infeasible', 'unsupported'], status), row_id)) AS row_id,
        median(COLUMNS('^($measures)$$')),
        -- The standard error of the repeats, from a deviation that one outlier does not move, but a slow third does.
        greatest(1.4826 * mad(steady), median(steady) - quantile_disc(steady, 0.34)) / median(steady) / sqrt(count(steady)) AS scatter,
        -- How much slower that third is, whatever the cause, even that it could not run.
        -- Past `max_dip`, no number of repeats averages it away.
        1 - quantile_disc(if(status = 'ok', rate, 0), 0.34) / median(rate) AS dip,
        min(gpu_uuid) FILTER (status = 'ok') = max(gpu_uuid) FILTER (status = 'ok') AS is_one_card,
        bool_and(verified IS TRUE) FILTER (status = 'ok') AS verified
    FROM (SELECT *, if(follows_clock, coalesce(per_cycle, rate), rate) AS steady FROM $rows)
    SEMI JOIN several USING ($keys) GROUP BY $keys)
SELECT lead.* REPLACE ($medians, greatest(pool.noise, scatter, if(dip > $max_dip, dip, NULL)) AS noise,
    if(is_one_card OR status <> 'ok', gpu_uuid, NULL) AS gpu_uuid,
    if(status = 'ok', nullif(pool.verified, false), lead.verified) AS verified)
FROM $rows lead JOIN pool USING (row_id)
UNION ALL FROM $rows ANTI JOIN several USING ($keys);
