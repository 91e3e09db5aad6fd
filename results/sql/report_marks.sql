-- A table of marks for each chart and table of the report, from `sample` and the `words` that rows.py gives its points.
-- Marks are in reading order. Of those with one `panel`, `label`, `series` and `x`, the first that passes the page's
-- filters is drawn. report/contents.yaml names the other columns, and report/drawings.yaml draws them.

CREATE MACRO gpu_words(gpu, predicted) AS regexp_replace(gpu, '^NVIDIA ', '') || if(predicted, ', predicted', '');
CREATE MACRO figure(value, predicted, unverified) AS if(predicted, '≈', '')
    || if(value >= 100, format('{:,.0f}', value), format('{:.3g}', value)) || if(unverified, ' unverified', '');
CREATE MACRO share_of(value, whole) AS coalesce(format(' ({:.0f}%)', 100 * value / nullif(whole, 0)), '');
CREATE MACRO titled(heading, subtitle) AS concat_ws(chr(10), heading, subtitle);

CREATE TABLE shown AS
SELECT *, struct_pack(scope, row_id, predicted) AS origin, gpu_words(gpu, predicted) AS device,
    coalesce(kernel, instruction, workload) AS implementation, list_position([$types], input_type) AS type_order,
    instruction LIKE '%.sp' IS TRUE AS is_sparse, try_cast(arch[4:] AS INT) AS sm, peak_fma_per_clk_per_sm AS peak,
    concat_ws(' · ', CASE WHEN sm >= 100 THEN 'Blackwell' WHEN sm >= 90 THEN 'Hopper' WHEN sm = 89 THEN 'Ada'
        WHEN sm >= 80 THEN 'Ampere' WHEN sm = 75 THEN 'Turing' WHEN sm >= 70 THEN 'Volta' END, device) AS generation,
    figure(any_fma, predicted, unverified) AS fma_text, figure(any_tflops, predicted, unverified) AS tflops_text,
    CASE WHEN NOT (is_top AND is_median) THEN NULL WHEN by_time OR (NOT is_loop AND any_time_us > 0) THEN 'kernels'
        WHEN is_loop AND any_fma > 0 THEN 'loops' WHEN bytes_per_clk_per_sm > 0 THEN 'loads' END AS topic
FROM sample JOIN words USING (words_key);

-- Each finding's row. Of loops that tie, it is that into the wide accumulator, at the largest shape. Measurements
-- and the most used types are read first, and every GPU's fastest before any GPU's second.
CREATE TABLE headlines AS
WITH ties AS (
    SELECT rank, kind, topic, (accumulate_type = 'f16', -m * n * k, -tried, rank) AS preference,
        arg_min(tflops, rank) FILTER (mode = 'sustained' AND NOT on_zeros)
            OVER (PARTITION BY kind, topic, shape, accumulate_type) AS sustained_tflops
    FROM shown WHERE topic IS NOT NULL WINDOW rivals AS (PARTITION BY kind, topic ORDER BY rank)
    QUALIFY rank = first(rank) OVER rivals
        OR (topic = 'loops' AND standing = first(standing) OVER rivals AND speed >= 0.998 * first(speed) OVER rivals)),
turns AS (
    SELECT *, row_number() OVER (PARTITION BY scope, topic, device, type_order, is_sparse
        ORDER BY if(topic = 'loops', (-round(speed), instruction = 'wmma'), NULL), rank) AS turn
    FROM shown NATURAL JOIN (SELECT DISTINCT ON (kind, topic) * FROM ties ORDER BY preference))
SELECT *, row_number() OVER (ORDER BY predicted, type_order, is_sparse, turn, gpu, rank) AS position FROM turns;

-- The findings' kernels lead, in the findings' order, so that a chart shows what is said above it.
CREATE VIEW launches AS
SELECT shown.*, titled(device, concat_ws(', ', subject, nullif(loop_words, ''))) AS panel,
    (position IS NULL, position, predicted, type_order, gpu, panel) AS panel_order
FROM shown NATURAL LEFT JOIN (SELECT loop, loop_words, position FROM headlines WHERE topic <> 'kernels')
WHERE is_top AND is_loop AND ilp > 0;

CREATE TABLE saturation_marks AS
SELECT origin, panel, warps_per_sm AS x, ilp AS series, any_fma AS value, model_fma_per_clk_per_sm AS guide, peak
FROM launches WHERE is_median AND any_fma > 0 AND x > 0 AND rate_column = 'fma_per_clk_per_sm'
QUALIFY min(x) OVER (PARTITION BY kind) < max(x) OVER (PARTITION BY kind) ORDER BY panel_order, series DESC, x, rank;

CREATE TABLE loads_marks AS
SELECT origin, panel, warps_per_sm AS x, ilp AS series, bytes_per_clk_per_sm AS value
FROM launches WHERE value > 0 AND x > 0 AND rate_column = 'bytes_per_clk_per_sm'
QUALIFY count(DISTINCT x) OVER (PARTITION BY scope, panel) > 1 ORDER BY panel_order, series DESC, x, rank;

-- A kernel's map is at the least ilp of those with the most cells: there, occupancy has the most to add.
CREATE TABLE occupancy_marks AS
WITH maps AS (
    SELECT scope, panel, ilp, count(DISTINCT (warps_per_block, blocks_per_sm)) AS cell_count,
        count(DISTINCT blocks_per_sm) AS column_count, max(any_fma) AS top
    FROM launches WHERE rate_column = 'fma_per_clk_per_sm' GROUP BY scope, panel, ilp HAVING top > 0 AND cell_count > 1
    QUALIFY row_number() OVER (PARTITION BY scope, panel ORDER BY cell_count DESC, ilp) = 1
        AND (column_count > 1 OR max(column_count) OVER (PARTITION BY scope) = 1))
SELECT origin, panel || ', ilp ' || ilp AS panel, blocks_per_sm AS x, warps_per_block AS label, any_fma AS value,
    coalesce(fma_text, '×') AS text, coalesce(round(100 * occupancy)::INT || '%', '') AS occupancy, column_count,
    any_fma / coalesce(peak, top) AS shade
FROM launches NATURAL JOIN maps WHERE x * warps_per_block > 0 ORDER BY -cell_count, panel_order, rank;

-- So that GPUs differ in nothing else, dense f16 into f32 stands for one wherever it was tried.
CREATE TABLE to_saturate_marks AS
SELECT origin, if(instruction IN $by_warp_groups, 'Issued by groups of four warps', 'Issued by each warp') AS panel,
    generation AS label, warps_per_sm * ilp AS value, format('{} × {}, {}', warps_per_sm, ilp, instruction) AS text
FROM shown WHERE topic = 'loops' AND tried >= 4 AND warps_per_sm = least_warps AND ilp = least_ilp
ORDER BY panel, sm, predicted, gpu, is_sparse, type_order, instruction = 'wmma', accumulate_type = 'f16', rank;

CREATE TABLE architectures_marks AS
WITH widths(width_order, width, types) AS (
    VALUES (1, '16-bit floats', ['f16', 'bf16']), (2, '8-bit integers', ['s8', 'u8']),
        (3, '8-bit floats', ['e4m3', 'e5m2']), (4, '4-bit floats', ['e2m1']), (5, '6-bit floats', ['e2m3', 'e3m2']))
SELECT origin, coalesce(width, input_type) || if(is_sparse, ', sparse', '') AS panel, generation AS label,
    any_fma AS value, concat_ws(' ', fma_text, instruction) AS text, peak, published, source
FROM headlines LEFT JOIN figures USING (gpu_model, instruction, input_type) LEFT JOIN widths ON input_type IN types
WHERE topic = 'loops' AND input_type IS NOT NULL
ORDER BY is_sparse, coalesce(width_order, 10 + type_order), panel, sm, predicted, gpu,
    on_zeros, -round(value), instruction = 'wmma', rank;

CREATE TABLE instructions_marks AS
SELECT origin, titled(device, input_type || ' inputs') AS panel, implementation AS label, any_fma AS value, peak,
    fma_text || share_of(any_fma, peak) AS text
FROM headlines WHERE topic = 'loops' ORDER BY position;

-- For each instruction or GEMM, its fastest case that ran into more than one accumulator.
CREATE TABLE accumulators_marks AS
WITH pairs AS (
    SELECT *, min(rank) OVER same AS case_rank FROM shown WHERE topic IS NOT NULL AND kernel IS NULL
    WINDOW same AS (PARTITION BY kind, shape, standing, operands, fill, layout, batch, groups, routing, scaling, overlap)
    QUALIFY min(accumulate_type) OVER same < max(accumulate_type) OVER same)
SELECT origin, titled(device, concat(input_type, if(is_loop, ' instructions, FMA/clk/SM', ' GEMMs, TFLOP/s'))) AS panel,
    concat_ws(' ', implementation, shape, 'into', accumulate_type) AS label, accumulate_type = 'f16' AS is_pale,
    if(is_loop, any_fma, any_tflops) AS value, if(is_loop, fma_text, tflops_text) AS text
FROM pairs WHERE value > 0 QUALIFY case_rank = min(case_rank) OVER (PARTITION BY kind)
ORDER BY predicted, type_order, NOT is_loop, gpu, label, rank;

-- A panel for each implementation and setup, the largest shapes first. Those that meet a baseline lead.
CREATE TABLE gemm_marks AS
SELECT origin, titled(device, concat_ws(' ', implementation, setup_words)) AS panel,
    concat_ws(' ', concat_ws('×', m, n, k), label) AS label, any_tflops AS value,
    if(cases > 0, baseline_tflops, NULL) AS peak, tflops_text || share_of(any_tflops, if(cases > 0, baseline_tflops, NULL)) AS text
FROM shown WHERE topic = 'kernels' AND NOT is_loop AND any_tflops > 0 AND m > 0
QUALIFY rank = min(rank) OVER (PARTITION BY kind, setup, shape)
ORDER BY cases IS NULL, on_zeros, -count(DISTINCT shape) OVER (PARTITION BY kind, setup), type_order, -mean_share, panel, -m * n * k, m, n;

-- A panel for each label, or where a label has several shapes for one M, for each N and K.
CREATE TABLE layers_marks AS
WITH layers AS (
    SELECT *, label IS NOT NULL AND count(DISTINCT (n, k)) OVER layer > 1
        AND count(DISTINCT shape) OVER layer = count(DISTINCT m) OVER layer AS grows
    FROM shown WHERE topic = 'kernels' AND NOT is_loop AND m > 0
    WINDOW layer AS (PARTITION BY scope, device, label, setup_words))
SELECT origin, titled(concat_ws(': ', label, device), if(grows, '', format('N {}, K {}, ', n, k)) || setup_words) AS panel,
    m AS x, implementation AS series, any_time_us AS value, fraction_of_roof * time_us AS guide
FROM layers QUALIFY count(DISTINCT m) OVER (PARTITION BY scope, panel) > 1
ORDER BY label IS NULL, predicted, type_order, panel, m, rank;

CREATE TABLE roofline_marks AS
SELECT origin, titled(concat_ws(', ', device, input_type), format('Roofs: {} and {:,.0f} GB/s',
        coalesce(format('{:,.0f} {}', roof_tflops, unit), 'no known peak'), roof_gb_per_s)) AS panel,
    shape AS label, round(1e3 * tflops / gb_per_s, 4) AS x, implementation || if(is_warm, ', warm', '') AS series,
    tflops AS value, roof_tflops AS top, roof_gb_per_s AS bandwidth
FROM shown WHERE topic = 'kernels' AND tflops * gb_per_s * roof_gb_per_s > 0
ORDER BY -count(*) OVER (PARTITION BY scope, panel), panel, rank;

-- Narrow types reach many times the rate of wide ones, and would leave them a corner of a shared panel.
CREATE TABLE clock_power_marks AS
WITH readings AS (
    SELECT *, unnest(['SM clock, MHz', 'Sustained power, W']) AS quantity,
        unnest([sm_clock_mhz, if(mode = 'sustained', power_w, NULL)]) AS value
    FROM shown WHERE is_dot AND tflops > 0)
SELECT origin, titled(device, concat_ws(', ', quantity, input_type || ' inputs', if(is_sparse, 'sparse', NULL))) AS panel, gpu_uuid AS label,
    tflops AS x, coalesce(mode, 'burst') || if(on_zeros, ', zeros', '') AS series, value
FROM readings WHERE value > 0 ORDER BY type_order, panel, rank;

CREATE TABLE winners_marks AS
SELECT origin, row_key::TEXT AS panel, device, point_id, problem_words, any_time_us, any_tflops,
    regexp_replace(coalesce(config, settings), '[{}":]', '', 'g') AS settings,
    regexp_replace(array_to_string(ties, '; '), '[{}":]', '', 'g') AS ties,
    if(NOT confirmed, 'not confirmed', format('{:+.1f}%', 100 * gain)) AS gain
FROM shown WHERE is_winner ORDER BY predicted, gpu, sweep, m, n, k, length(problem_words), problem_words, rank;

CREATE TABLE search_marks AS
SELECT origin, titled(device, problem_words) AS panel, step AS x, run_id AS series,
    100 * max(median_speed) OVER so_far / max(median_speed) OVER whole AS value
FROM shown WHERE is_searched AND median_speed > 0 WINDOW whole AS (PARTITION BY search), so_far AS (whole ORDER BY step)
QUALIFY median_speed = max(median_speed) OVER so_far OR step = max(step) OVER whole ORDER BY panel, run_number, step;

-- Each axis's epsilon squared, which takes out what so many groups would explain by chance. Numbers make six groups.
CREATE TABLE axes_marks AS
WITH levels AS (
    SELECT origin, scope, search, titled(device, sweep) AS panel, median_speed AS speed, key AS axis,
        try_cast(value::TEXT AS DOUBLE) AS number,
        dense_rank() OVER (PARTITION BY search, key ORDER BY number, value::TEXT) - 1 AS level
    FROM (FROM shown WHERE is_searched AND median_speed > 0), json_each(config)),
bins AS (
    SELECT *, if(number IS NULL, -1 - level, 6 * level // greatest(6, 1 + max(level) OVER own)) AS bin
    FROM levels WINDOW own AS (PARTITION BY search, axis)),
explained AS (
    SELECT min(origin) AS origin, scope, panel, axis, count(DISTINCT bin) AS bin_count,
        greatest(0, 1 - sum(residual ** 2) / (count(*) - bin_count) / var_samp(speed)) AS share
    FROM (SELECT *, speed - avg(speed) OVER (PARTITION BY search, axis, bin) AS residual FROM bins)
    GROUP BY scope, panel, search, axis HAVING 1 < bin_count AND bin_count < count(*) AND var_samp(speed) > 0)
SELECT min(origin) AS origin, panel, axis AS label, 100 * avg(share) AS value, format('{:.0f}%', value) AS text
FROM explained GROUP BY scope, panel, axis ORDER BY panel, value DESC, axis;

CREATE TABLE missing_marks AS
SELECT origin, row_key::TEXT AS panel, status, size, device, if(size > 1, 'such as ', '') || point AS point,
    reason[:2000] AS reason, if(is_fault, concat_ws(' ', point_id, 'on', host, gpu_uuid), NULL) AS fault
FROM shown WHERE size > 0 ORDER BY NOT is_fault, predicted, -size, gpu, point, row_id;

-- A run has a mark for each set of the filters' values in it.
CREATE TABLE runs_marks AS
WITH runs AS (
    SELECT scope, run_id, min(sweep) AS sweep, min(tag) AS tag, sum(size) AS size,
        sum(if(status IN ('ok', 'predicted'), size, 0)) AS with_result,
        string_agg(DISTINCT gpu_words(gpu, predicted), '; ' ORDER BY gpu_words(gpu, predicted)) AS gpus,
        string_agg(DISTINCT driver_version, ', ') AS driver, string_agg(DISTINCT nvrtc_version, ', ') AS nvrtc
    FROM counts GROUP BY ALL)
SELECT struct_pack(scope, predicted) AS origin, run_id AS panel, * EXCLUDE (scope, predicted)
FROM (SELECT DISTINCT scope, run_id, run_number, predicted, gpu, workload, instruction, input_type FROM counts)
JOIN runs USING (scope, run_id) ORDER BY run_number DESC, gpu, workload, instruction, input_type;
