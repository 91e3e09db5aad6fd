-- Ranks the rows of `_scored`. docs/results.md has the rules in words.

-- A wrong answer bars a point for good, and a failure bars it in that run.
CREATE TABLE _barred AS
SELECT DISTINCT if(status = 'rejected', code_key, hash(run_id, gpu_name, point_id)) AS key
FROM _scored WHERE status IN ('rejected', 'failed');
-- Only a kernel's newest version competes: that of a custom kernel as a whole, or of any other point.
INSERT INTO _barred
SELECT hash(lineage, version) FROM _scored WHERE $has_versions AND is_chosen AND version IS NOT NULL
GROUP BY lineage, version QUALIFY max(run_number) < max(max(run_number)) OVER (PARTITION BY lineage);

CREATE VIEW _competing AS
FROM _scored WHERE is_chosen AND speed IS NOT NULL AND code_key NOT IN (FROM _barred)
    AND hash(run_id, gpu_name, point_id) NOT IN (FROM _barred)
    AND NOT ($has_versions AND hash(lineage, version) IN (FROM _barred));

-- Zeros hide faults, so they do not stand in where random operands gave nothing else.
INSERT INTO _barred
SELECT code_key FROM _scored WHERE on_zeros AND hash(task) IN (
    SELECT hash(task) FROM _scored WHERE is_chosen AND fill <> 'zeros' AND status IN ('rejected', 'failed')
    EXCEPT SELECT hash(task) FROM _competing WHERE fill <> 'zeros');

-- Each competing point's median speed, the slower of two. A search's re-measurements replace its samples,
-- since those were chosen for being fast.
CREATE TABLE _points AS
WITH totals AS MATERIALIZED (
    SELECT point_key, min(speed) AS slowest, count(*) AS rows, count(turn) AS turns,
        bool_and(problem_id IS NOT NULL) AS only_searched
    FROM _competing GROUP BY point_key)
SELECT point_key, coalesce(median_speed, slowest) AS median_speed, turns,
    only_searched AND turns < $turns AS unconfirmed
FROM totals LEFT JOIN (
    SELECT point_key, coalesce(quantile_disc(speed, 0.5) FILTER (turn > 0), quantile_disc(speed, 0.5)) AS median_speed
    FROM _competing SEMI JOIN (FROM totals WHERE rows > 2 OR turns > 0) USING (point_key)
    GROUP BY point_key) USING (point_key);

-- One search may have several problems that differ only in a tuning axis. Those stay apart.
CREATE TABLE _split AS
SELECT DISTINCT hash(task, conditions) FROM _scored WHERE problem_id IS NOT NULL AND speed IS NOT NULL
GROUP BY run_id, task, conditions HAVING min(problem_id) < max(problem_id);

-- The chosen rows. One that `is_median` is its point's median row. Rows compete within a `problem`.
CREATE VIEW _ranked AS
SELECT *, (speed = median_speed AND (turns = 0 OR turn > 0)) IS TRUE AS is_median,
    (task, conditions, if(hash(task, conditions) IN (FROM _split), problem_id, NULL)) AS problem
FROM _scored LEFT JOIN _points USING (point_key) WHERE is_chosen;

-- For each problem of a search: its winner's gain over the default, and the points that tie with it.
CREATE VIEW _searches AS
WITH scatters AS (
    -- From the median deviation, which one stray value does not widen. The factors make it a standard
    -- deviation, and then that of a median.
    SELECT point_key, 1.4826 * 1.2533 * mad(speed) / median(speed) * count(*) / (count(*) - 1) AS scatter
    FROM _competing WHERE turn > 0 GROUP BY point_key HAVING count(*) >= $turns),
points AS (
    SELECT DISTINCT ON (point_key, problem_id) *, $place AS place
    FROM _ranked LEFT JOIN scatters USING (point_key) WHERE is_median AND problem_id IS NOT NULL
    ORDER BY place),
rivals AS (
    SELECT *, arg_min(struct_pack(point_id, speed, turns), place) OVER same_problem AS winner,
        avg(scatter) OVER same_problem AS noise_of_turns
    FROM points WINDOW same_problem AS (PARTITION BY problem, problem_id))
SELECT problem, problem_id, winner.point_id, winner.turns >= $turns AS confirmed,
    winner.speed / max(speed) FILTER (is_default) - 1 AS gain,
    list(config ORDER BY place) FILTER (
        point_id <> winner.point_id AND turns >= $turns AND 1 - speed / winner.speed <= greatest(
            $min_gap, $standard_errors * noise_of_turns * sqrt(1 / turns + 1 / winner.turns))) AS ties
FROM rivals GROUP BY problem, problem_id, winner;

-- The best row of each problem. Only the rows that tie for a top score are sorted.
CREATE VIEW _winners AS
WITH medians AS NOT MATERIALIZED (FROM _ranked WHERE is_median),
firsts AS (
    FROM medians
    WHERE hash(problem, ($score)) IN (SELECT hash(problem, min(($score))) FROM medians GROUP BY problem)
    QUALIFY row_number() OVER (PARTITION BY problem ORDER BY $place) = 1)
-- Zero-filled operands win only where the problem never ran on random ones.
FROM firsts LEFT JOIN _searches USING (problem, problem_id, point_id)
QUALIFY NOT on_zeros OR bool_and(on_zeros) OVER (PARTITION BY task);
