-- Finds a change that many pairs share, and makes it one finding.
CREATE VIEW pairs AS FROM $pairs;

-- A shift is a loss of over the time threshold, whatever its cause, that most pairs of a group share.
-- The groups are all pairs, and those of one instruction, one card or one point.
CREATE TABLE shifts AS
SELECT coalesce(kind, gpu_uuid_b, point, 0) AS shift, count(*) AS total, count(*) FILTER (change < -$time) AS pairs,
    CASE WHEN point IS NOT NULL THEN 'point' WHEN gpu_uuid_b IS NOT NULL THEN 'gpu' WHEN kind IS NOT NULL THEN 'instruction'
        END AS scope
FROM pairs WHERE change IS NOT NULL
GROUP BY GROUPING SETS ((), kind, gpu_uuid_b, point)
HAVING count(*) FILTER (change < -$time) >= greatest($min_pairs, total // 2 + 1)
    AND (grouping(gpu_uuid_b) = 1 OR gpu_uuid_b IS NOT NULL);

-- A pair belongs to the largest shift that it is in, and of equals to the one that leaves the fewest out.
CREATE VIEW shifted AS
SELECT pairs.* REPLACE (
    found AS shift, if(found IS NULL, verdict, 'slower') AS verdict, fails OR found IS NOT NULL AS fails,
    unjudged AND found IS NULL AS unjudged, if(found IS NULL OR verdict = 'slower', cause, factors) AS cause)
FROM pairs LEFT JOIN (
    SELECT row_id_b, row_id_a, arg_max(shift, (shifts.pairs, -total, scope IS NULL, shift)) AS found
    FROM (SELECT row_id_b, row_id_a, unnest([0, kind, gpu_uuid_b, point]) AS shift FROM pairs WHERE change < -$time)
    JOIN shifts USING (shift) GROUP BY ALL) USING (row_id_b, row_id_a);

-- The largest shifts, each with one of its rows.
CREATE VIEW largest_shifts AS
SELECT one.*, scope, total, rows.* EXCLUDE (row_id) FROM (
    SELECT shift, count(*) AS pairs, avg(change) AS change, mode(factors) AS factors, min(row_id_b) AS row_id
    FROM shifted WHERE shift IS NOT NULL GROUP BY ALL) one
JOIN shifts USING (shift) JOIN rows USING (row_id) ORDER BY one.pairs DESC, row_id LIMIT 20;
