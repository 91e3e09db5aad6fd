-- Judges each of side B's `medians` in one slice against two norms: that of B's own cards, and that of
-- side A, the baseline. Adds each card's worst point and its faults to tables.
CREATE TABLE IF NOT EXISTS worst_points (gpu_uuid UBIGINT, is_baseline BOOL, points BIGINT,
    worst STRUCT(level INT, loss DOUBLE, row_id BIGINT, rate DOUBLE, work DOUBLE, clock DOUBLE, sms DOUBLE));
CREATE TABLE IF NOT EXISTS faults (gpu_uuid UBIGINT, points BIGINT, bad BIGINT, row_id BIGINT);
CREATE TABLE IF NOT EXISTS left_out (gpu_name UBIGINT, point UBIGINT);  -- the baseline's points that B lacks
-- A brief load is over before the clock settles. So it is judged by the cycle, and only where there is a norm.
CREATE OR REPLACE VIEW rated AS SELECT * REPLACE (if(is_brief, per_cycle, rate) AS rate) FROM medians
WHERE status = 'ok' AND rate IS NOT NULL;

INSERT INTO worst_points BY NAME
-- No fault makes a card fast. So the norm is the median of the fastest cards, down to the first gap of more
-- than the threshold, and no further than twice that. A card that had a fault does not lead them, since it
-- may have caught up while the others were idle.
WITH several AS MATERIALIZED (SELECT side, point, gpu_name, count(*) AS cards FROM rated GROUP BY ALL HAVING cards > 1),
floors AS (
    SELECT side, point, gpu_name, cards,
        greatest(max(rate) FILTER (next_rate < (1 - $threshold) * rate), (1 - 2 * $threshold) * max(rate)) AS floor
    FROM (
        SELECT side, point, gpu_name, cards, rate,
            lead(rate, 1, 0) OVER (PARTITION BY side, point, gpu_name ORDER BY rate DESC) AS next_rate
        FROM rated JOIN several USING (side, point, gpu_name) WHERE side = 'a' OR gpu_uuid NOT IN ($troubled))
    GROUP BY ALL),
norms AS (
    SELECT side, point, gpu_name, cards, median(COLUMNS(['rate', 'work', 'clock', 'sms', 'time_us', 'noise'])),
        -- A norm that the run's own falls short of excuses no card by its scatter.
        if(min(median(rate)) FILTER (side = 'b') OVER (PARTITION BY point, gpu_name) < (1 - $threshold) * median(rate),
            0, 1.4826 * mad(rate) / median(rate)) AS scatter
    FROM rated JOIN floors USING (side, point, gpu_name) WHERE rate >= floor GROUP BY side, point, gpu_name, cards
    -- One card that is ahead of all others is no norm for them, where the baseline has one.
    HAVING side = 'a' OR count(*) > 1 OR cards = 2 OR (point, gpu_name) NOT IN (SELECT point, gpu_name FROM rated WHERE side = 'a')
    -- A baseline's only card is its own norm.
    UNION ALL BY NAME
    SELECT side, point, gpu_name, 1 AS cards, rate, work, clock, sms, time_us, noise, 0 AS scatter
    FROM rated ANTI JOIN several USING (side, point, gpu_name) WHERE side = 'a'),
ratios AS (
    SELECT one.gpu_uuid, norm.side = 'a' AS is_baseline, NOT one.is_brief AND (norm.side = 'a' OR cards >= $min_cards) AS is_enough,
        one.rate / norm.rate AS ratio, sqrt(one.noise ** 2 + norm.noise ** 2) AS joint_noise,
        -- Good cards that scatter widen the threshold as noise does. Twice the threshold is always slow.
        greatest(least(uncertainty(joint_noise, one.by_time, norm.time_us), 2 * $threshold),
            least(4 * scatter, 1.5 * $threshold)) AS margin,
        greatest(severity(1 - ratio, $threshold, margin), (joint_noise > $threshold)::INTEGER) AS level,
        {level: level, loss: 1 - ratio, row_id: one.row_id, rate: ratio, work: one.work / norm.work,
            clock: one.clock / norm.clock, sms: one.sms / norm.sms} AS outcome
    FROM rated one JOIN norms norm USING (point, gpu_name) WHERE one.side = 'b')
SELECT gpu_uuid, is_baseline, count(*) FILTER (is_enough) AS points, max(outcome) AS worst FROM ratios GROUP BY ALL;

INSERT INTO left_out
SELECT gpu_name, point FROM rated WHERE side = 'a' EXCEPT SELECT gpu_name, point FROM slice WHERE side = 'b';

-- That a point cannot run is a fault only if another card of the model measured it.
INSERT INTO faults BY NAME
SELECT gpu_uuid, count(DISTINCT point) FILTER (status = 'ok' AND NOT is_brief) AS points, count(*) FILTER (is_fault) AS bad,
    min(row_id) FILTER (is_fault) AS row_id
FROM (
    SELECT *, status IN ('rejected', 'failed')
        OR status <> 'ok' AND (point, gpu_name) IN (SELECT point, gpu_name FROM rated) AS is_fault
    FROM slice WHERE side = 'b')
GROUP BY ALL;
