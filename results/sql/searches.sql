-- For each problem of a search: its winner's gain over the default, and the points that tie with it.
WITH scatters AS (
    -- From the median deviation, which one stray value does not widen. The factors make it a standard
    -- deviation, and then that of a median.
    SELECT point_key, 1.4826 * 1.2533 * mad(speed) / median(speed) * count(*) / (count(*) - 1) AS scatter
    FROM _competing WHERE turn > 0 GROUP BY point_key HAVING count(*) >= $turns),
points AS (
    SELECT DISTINCT ON (point_key, problem_id) *, $place AS place
    FROM _ranked LEFT JOIN scatters USING (point_key) WHERE counts AND problem_id IS NOT NULL
    ORDER BY place),
rivals AS (
    SELECT *, arg_min(struct_pack(point_id, speed, turns), place) OVER contest AS winner,
        avg(scatter) OVER contest AS noise_of_turns
    FROM points WINDOW contest AS (PARTITION BY problem, problem_id))
SELECT problem, problem_id, winner.point_id, winner.turns >= $turns AS confirmed,
    winner.speed / max(speed) FILTER (is_default) - 1 AS gain,
    list(config ORDER BY place) FILTER (
        point_id <> winner.point_id AND turns >= $turns AND 1 - speed / winner.speed <= greatest(
            $min_gap, $standard_errors * noise_of_turns * sqrt(1 / turns + 1 / winner.turns))) AS ties
FROM rivals GROUP BY problem, problem_id, winner
