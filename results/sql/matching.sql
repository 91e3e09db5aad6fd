-- Makes `pairable`: the rows, each with the `point` by which it meets the other run's. `matches` gives that
-- to the points of an edited kernel, and to a search's problems.
CREATE TABLE matches AS FROM read_ndjson($matches, hive_partitioning = false,
    columns = {side: 'TEXT', run_id: 'TEXT', id: 'TEXT', key: 'TEXT', by_winner: 'BOOL'});
CREATE VIEW matched AS
SELECT rows.*, coalesce(key, problem_id, point_id) || if(overlap, ' overlapped', '') AS point,
    by_winner IS TRUE OR problem_id IS NOT NULL AS by_winner, rows.side = 'b' AND status IN ('rejected', 'failed') AS is_fault
FROM rows LEFT JOIN matches
    ON (matches.side, matches.run_id, matches.id) = (rows.side, rows.run_id, coalesce(problem_id, point_id));

-- Two searches share few points, so each problem is represented by its winner. So is a grid's that meets one.
CREATE TABLE won AS
SELECT DISTINCT ON (side, gpu_name, point) side, gpu_name, point, point_id AS winner, min(gpu_uuid) AS card,
    count(turn) AS turns, bool_and(problem_id IS NOT NULL AND NOT is_predicted) AND turns < $turns AS unconfirmed
FROM matched WHERE by_winner GROUP BY side, gpu_name, point, point_id HAVING bool_and(status = 'ok')
ORDER BY bool_and(verified IS TRUE) DESC, unconfirmed,
    coalesce(quantile_disc(speed, 0.5) FILTER (turn > 0), quantile_disc(speed, 0.5)) DESC, point_id;

-- A prediction lacks the driver's name for its GPU, so beside one a GPU model is known by its key.
CREATE TABLE machines AS SELECT DISTINCT side, is_predicted, gpu_model, $machine FROM rows;
CREATE MACRO model_of(key, name) AS if((SELECT bool_or(is_predicted) FROM machines), coalesce(key, name), name);
CREATE TABLE shared_models AS
SELECT hash(model_of(gpu_model, gpu_name)) FROM machines GROUP BY ALL HAVING min(side) < max(side);

-- A winner's rows make one median, on however many cards they were. An unconfirmed one may be a lucky sample.
-- A faulty point of B stands beside its problem's winner.
CREATE VIEW pairable AS
SELECT matched.* REPLACE (coalesce(card, gpu_uuid) AS gpu_uuid, if(unconfirmed, NULL, rate) AS rate,
    if(by_winner AND is_fault, point || point_id, point) AS point, model_of(gpu_model, gpu_name) AS gpu_name)
FROM matched LEFT JOIN won USING (side, gpu_name, point)
WHERE winner IS NULL OR point_id = winner AND (turn > 0 OR turns = 0) OR is_fault;
