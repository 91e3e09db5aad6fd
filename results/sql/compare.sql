-- Pairs the `medians` of one slice, and judges each pair in the view `judged_pairs`.

-- A point meets itself on the same card, else on the same model, else on models that the other run lacks.
CREATE OR REPLACE TABLE lone AS
SELECT point, gpu_uuid, any_value(gpu_name) AS gpu_name, min(side) AS side
FROM medians GROUP BY point, gpu_uuid HAVING count(*) = 1;
-- A card that is new in B meets A's cards of its model, even if each of those has its own pair.
CREATE OR REPLACE TABLE others AS
FROM medians SEMI JOIN lone USING (point, gpu_uuid)
UNION ALL FROM medians
SEMI JOIN (SELECT point, gpu_name FROM lone GROUP BY ALL HAVING min(side) = 'b') USING (point, gpu_name)
WHERE side = 'a';
-- Where B ran on every card, each stands alone, or the good ones would outvote a slow one.
CREATE OR REPLACE VIEW alike AS FROM others WHERE NOT (side = 'b' AND $on_every_gpu);
$pool_models
CREATE OR REPLACE VIEW sides AS
SELECT *, false AS is_pooled, gpu_uuid AS meets FROM medians ANTI JOIN lone USING (point, gpu_uuid)
UNION ALL SELECT *, true, if(gpu_name IN (FROM shared_models), gpu_name, 0)
FROM (FROM models UNION ALL FROM others WHERE side = 'b' AND $on_every_gpu);

-- How B did beside A by one threshold after another. With `rate` and `clock` inverted, how A did beside B.
CREATE OR REPLACE MACRO worst(rate, clock, per_cycle, follows_clock, uncertainty) AS greatest(
    severity(1 - if(follows_clock, per_cycle, greatest(per_cycle, if(per_cycle > 0, rate, NULL))), $work, uncertainty),
    severity(1 - rate / least(clock, 1), $time, uncertainty),
    severity(1 - rate, $clock, uncertainty));

CREATE OR REPLACE VIEW judged_pairs AS
WITH paired AS (
    SELECT point, is_pooled, coalesce(b.kind, a.kind) AS kind, b.by_winner,
        coalesce(b.point_id, a.point_id) AS point_id, a.point_id AS point_id_a,
        a.row_id AS row_id_a, a.status AS status_a, a.verified AS verified_a, a.tflops AS tflops_a,
        b.row_id AS row_id_b, b.status AS status_b, b.verified AS verified_b, b.tflops AS tflops_b,
        a.gpu_name AS gpu_name_a, a.gpu_uuid AS gpu_uuid_a, b.gpu_name AS gpu_name_b, b.gpu_uuid AS gpu_uuid_b,
        a.sass_hash <> b.sass_hash AS sass_changed, b.time_us / a.time_us - 1 AS time_change,
        -- Two versions of a kernel do the same job, whatever flops they claim, so their times count.
        CASE WHEN $is_modelled THEN coalesce(if(a.by_time OR b.by_time, NULL, b.work / a.work), b.rate / a.rate)
            WHEN a.rate > 0 AND b.rate > 0 AND a.by_time
                AND (a.point_id <> b.point_id AND NOT a.by_winner OR (a.tflops IS NULL) <> (b.tflops IS NULL))
            THEN a.time_us / b.time_us ELSE b.rate / a.rate END AS rate_ratio,
        sqrt(if(a.is_predicted, a.model_error, 0) ** 2 + if(b.is_predicted, b.model_error, 0) ** 2) AS joint_error,
        b.clock / a.clock AS clock_ratio, b.sms / a.sms AS sms_ratio,
        if(abs(rate_ratio * a.rate / b.rate - 1) < 1e-9, b.work / a.work, NULL) AS work_ratio,
        if(a.by_time, rate_ratio / clock_ratio, b.per_cycle / a.per_cycle) AS cycle_ratio,
        -- Another kernel draws other power, and so sets its own clock.
        a.follows_clock AND b.follows_clock AND (a.by_time AND sass_changed) IS NOT TRUE AS both_follow_clock,
        sqrt(a.noise ** 2 + b.noise ** 2) AS joint_noise, uncertainty(joint_noise, a.by_time, a.time_us) AS margin,
        if(a.sm_count = b.sm_count, 'SMs used', 'SM count') AS sms_name,
        -- Where points are shared out, B need not have one on A's card if it has it on another.
        $strict AND ($on_every_gpu OR (point, a.gpu_name) NOT IN (SELECT point, gpu_name FROM slice WHERE side = 'b' AND $strict))
            AS is_required
    FROM (FROM sides WHERE side = 'a') a FULL JOIN (FROM sides WHERE side = 'b') b USING (point, is_pooled, meets)),
graded AS (
    SELECT *, worst(rate_ratio, clock_ratio, cycle_ratio, both_follow_clock, margin) AS loss,
        worst(1 / rate_ratio, 1 / clock_ratio, 1 / cycle_ratio, both_follow_clock, margin) AS gain,
        status_a IN ('unsupported', 'infeasible') AND status_b IN ('unsupported', 'infeasible') AS cannot_run,
        (status_a = 'ok' AND verified_a AND status_b = 'ok' AND verified_b IS NOT TRUE AND NOT $is_modelled) IS TRUE AS lost_proof
    FROM paired),
judged AS (
    SELECT *, unnest(CASE  -- the first rule that applies
        WHEN cannot_run THEN {verdict: 'same', why: status_a || if(status_a = status_b, ' in both', ' in A, ' || status_b || ' in B')}
        WHEN status_b IS NULL THEN ('missing', 'no row in B')
        WHEN status_b <> 'ok' THEN ('missing', status_b || if(status_a = status_b, ' in both', ' in B'))
        WHEN status_a IS DISTINCT FROM 'ok' THEN ('missing', coalesce(status_a, 'no row') || ' in A')
        WHEN rate_ratio IS NULL THEN ('inconclusive', if(by_winner AND NOT $is_modelled, 'no winner yet', 'no common rate'))
        WHEN joint_error IS NULL THEN ('inconclusive', 'the prediction''s error is not known')
        WHEN $is_modelled AND abs(ln(rate_ratio)) <= ln(1 + joint_error) THEN ('same', 'within the prediction''s error')
        WHEN loss = 2 AND rate_ratio < 1 THEN ('slower', NULL)
        WHEN gain = 2 AND rate_ratio > 1 THEN ('faster', NULL)
        WHEN loss = 2 THEN ('inconclusive', 'work per cycle fell, but the rate did not')
        WHEN loss = 1 OR joint_noise > if(cycle_ratio IS NOT NULL AND both_follow_clock, $work, $time) THEN ('inconclusive', 'noise')
        ELSE ('same', NULL) END)
    FROM graded),
explained AS (
    SELECT *, CASE WHEN verdict IN ('slower', 'faster') OR rate_ratio - 1 < -$time
        THEN if($is_modelled, 'predicted', cause(rate_ratio, work_ratio, clock_ratio, sms_ratio, sms_name := sms_name)) END AS factors
    FROM judged)
SELECT point, is_pooled, kind, point_id, point_id_a, COLUMNS('^(row_id|status|verified|tflops|gpu_name|gpu_uuid)_[ab]$$'),
    sass_changed, time_change, rate_ratio - 1 AS change, work_ratio - 1 AS work_change, clock_ratio - 1 AS clock_change,
    verdict, NULL::UBIGINT AS shift, lost_proof, factors,
    nullif(concat_ws('; ', if(verdict IN ('slower', 'faster'), factors, why), if(lost_proof, 'no longer verified', NULL)), '') AS cause,
    (verdict = 'slower' OR lost_proof OR status_b IN ('rejected', 'failed')
        OR status_a = 'ok' AND coalesce(status_b <> 'ok', is_required)) IS TRUE AS fails,
    NOT fails AND (verdict = 'inconclusive' OR verdict = 'missing' AND status_b IS NOT NULL) AS unjudged
FROM explained;
