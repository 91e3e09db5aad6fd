-- How many of the judged pairs in `$pairs` are of each kind, and how many searches' winners were not measured again.
SELECT $verdicts,
    count(*) FILTER (fails) AS fails,
    count(*) FILTER (lost_proof) AS lost_proof,
    count(*) FILTER (verdict <> 'same' OR lost_proof) AS notable,
    count(*) FILTER (fails AND verdict = 'missing') AS unmeasured,
    count(*) FILTER (unjudged AND verdict = 'missing') AS without_baseline,
    count(*) FILTER (status_a = 'ok' AND status_b = 'ok') AS measured,
    count(*) FILTER (status_b = 'ok' AND verified_b IS NOT TRUE) AS unverified,
    count(*) FILTER (point_id_a <> point_id) AS edited,
    count(*) FILTER (sass_changed) AS sass_changed,
    count(sass_changed) AS with_sass,
    (SELECT count(DISTINCT (gpu_name, point)) FROM won WHERE unconfirmed) AS unconfirmed,
    (min(COLUMNS('^(gpu_.*)')) < max(COLUMNS('^(gpu_.*)'))) IS TRUE AS "several_\1"
FROM $pairs
