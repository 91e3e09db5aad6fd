-- The judged pairs from `$first` to `$last` of the file `$ordered`, with the texts of their two rows.
WITH chosen AS MATERIALIZED (
    SELECT *, file_row_number AS line FROM $ordered WHERE file_row_number BETWEEN $first AND $last)
SELECT coalesce(b.point_id, a.point_id) AS point_id, struct_pack($point) AS point,
    verdict, cause, change, work_change, clock_change, tflops_a, tflops_b,
    if(a.is_predicted AND status_a = 'ok', 'predicted', status_a) AS status_a,
    if(b.is_predicted AND status_b = 'ok', 'predicted', status_b) AS status_b,
    a.gpu_name AS gpu_name_a, b.gpu_name AS gpu_name_b,
    if(gpu_uuid_a IS NULL, NULL, a.gpu_uuid) AS gpu_uuid_a, if(gpu_uuid_b IS NULL, NULL, b.gpu_uuid) AS gpu_uuid_b,
    sass_changed, list_filter([$changed], lambda name: name IS NOT NULL) AS environment_changed,
    a.point_id AS point_id_a, time_change, fails, verified_a, verified_b
FROM chosen
LEFT JOIN (FROM rows WHERE side = 'a' AND row_id IN (SELECT row_id_a FROM chosen)) a ON a.row_id = row_id_a
LEFT JOIN (FROM rows WHERE side = 'b' AND row_id IN (SELECT row_id_b FROM chosen)) b ON b.row_id = row_id_b
ORDER BY line
