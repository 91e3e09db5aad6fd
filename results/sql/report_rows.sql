-- Chooses the rows that a report is made of. Whatever the store's size, they fit in memory.

-- `unranked` and `rows` are the chosen rows. Only `rows` pays for the join that tells each point's median.
CREATE MACRO described(source) AS TABLE
SELECT *,
    status = 'ok' AND baseline IS NOT NULL AND tflops IS NOT NULL AS has_baseline,
    status = 'ok' AND kernel IS NOT NULL AND shape IS NOT NULL AND tflops IS NOT NULL AS is_custom_product,
    rate_column = 'fma_per_clk_per_sm' AND NOT by_time AND rate IS NOT NULL AS is_loop,
    rate_column IN $loop_rates AS by_launch,  -- it is charted by its launch, not its shape
    hash($kind) AS kind,  -- each has one finding
    hash(kind, shape, accumulate_type, operands, unverified) AS loop,
    -- A custom kernel stands beside the rows that agree with it in this.
    hash(predicted, gpu_name, shape, input_type, cache, mode, on_zeros, batch, groups) AS product,
    hash(predicted, gpu_name, workload, kernel, $setup, if(kernel IS NULL, params, NULL)) AS setup,
    -- A panel of a chart, a cell of it that shows one row, and the lot by which a full panel is thinned.
    if(by_launch, hash(kind, shape, accumulate_type, operands, smem_padding, cluster,
        if(rate_column = 'bytes_per_clk_per_sm', params, NULL)), setup) AS panel,
    hash(if(by_launch, hash(warps_per_block, blocks_per_sm, warps_per_sm, ilp), hash(shape, instruction)),
        if(by_time OR has_baseline, hash(setup, label, (tflops / gb_per_s)::FLOAT), 0)) AS cell,
    if(by_launch, hash(ilp), hash(shape)) / pow(2, 64) AS lot
FROM (
    SELECT * REPLACE ($filled), CASE workload $baselines END AS baseline,
        status = 'predicted' OR (gpu_uuid IS NULL AND status <> 'ok') AS predicted,
        CASE status WHEN 'ok' THEN fma_per_clk_per_sm WHEN 'predicted' THEN model_fma_per_clk_per_sm END AS rate
    FROM query_table(source) WHERE is_chosen);
CREATE VIEW unranked AS FROM described('_scored');
CREATE VIEW rows AS SELECT *, $place AS place FROM described('_ranked');

CREATE TABLE counts AS
SELECT run_id, sweep, tag, predicted, gpu_name, arch, sm_count, gpu_uuid, driver_version, nvrtc_version,
    workload, instruction, input_type, mode, status, count(*) AS size
FROM unranked GROUP BY ALL;

-- Each GPU and instruction gives its fullest panel before any gives a second.
CREATE TABLE panels AS
SELECT panel, if(sum(least(cells, $panel_cells)) OVER queue <= $max_cells AND row_number() OVER queue <= $max_panels,
    $panel_cells / cells, -1) AS share
FROM (
    SELECT panel, approx_count_distinct(cell) AS cells,
        row_number() OVER (PARTITION BY min(hash(predicted, gpu_name, instruction)) ORDER BY cells DESC, panel) AS round
    FROM unranked WHERE by_launch OR by_time GROUP BY panel)
WINDOW queue AS (ORDER BY round, cells DESC, panel);

-- An even sample of each mode's measurements, and every row of some of the searches' problems.
CREATE TABLE strides AS SELECT mode, ceil(sum(size) / $max_dots)::UBIGINT AS stride FROM counts WHERE status = 'ok' GROUP BY mode;
CREATE TABLE searches AS
SELECT DISTINCT hash(run_id, gpu_name, problem_id) AS search FROM unranked WHERE problem_id IS NOT NULL ORDER BY search LIMIT $max_searches;

-- One pass keeps those rows, and the best row of each cell, of each headline and of each custom product.
CREATE TABLE sample AS
WITH keyed AS (
    SELECT *, hash(run_id, gpu_name, gpu_uuid, point_id, repeat) AS row_key, (lot <= share) IS TRUE AS in_panel,
        (status = 'ok' AND row_key % stride = 0) IS TRUE AS is_dot,
        problem_id IS NOT NULL AND hash(run_id, gpu_name, problem_id) IN (FROM searches) AS is_searched,
        (has_baseline OR is_custom_product)
            AND product IN (SELECT product FROM unranked WHERE workload IN $custom AND is_custom_product) AS in_product,
        hash(kind, is_loop, has_baseline, by_time, accumulate_type, operands, if(by_launch, shape, NULL)) AS headline
    FROM rows LEFT JOIN panels USING (panel) LEFT JOIN strides ON rows.mode IS NOT DISTINCT FROM strides.mode)
SELECT *, in_panel OR in_product OR place = min(place) OVER (PARTITION BY headline) AS is_best FROM (
    SELECT unnest(arg_min(struct_pack($columns, place, headline, in_panel, in_product, is_dot, is_searched), place))
    FROM keyed
    GROUP BY hash(headline, if(in_panel, hash(panel, cell), 0), if(is_dot OR is_searched, row_key, 0),
        if(in_product, hash(product, setup), 0)));

-- For the findings: the best rate of each loop at each launch, and each implementation's shares of its baseline.
-- Cases may be millions, so they are grouped by hashes and plain numbers, which DuckDB can spill.
CREATE TABLE tops AS
SELECT if(is_loop, loop, NULL) AS loop, warps_per_sm, ilp, if(has_baseline, hash(setup, shape), NULL) AS case_key,
    kind, on_zeros, unverified, instruction IS NOT DISTINCT FROM baseline AS is_baseline, max(rate) AS rate, max(tflops) AS tflops
FROM rows WHERE is_median AND (is_loop OR has_baseline) GROUP BY ALL;
CREATE VIEW launches AS SELECT loop, warps_per_sm, ilp, max(rate) AS rate FROM tops GROUP BY ALL;
CREATE VIEW shares AS
WITH tuned AS MATERIALIZED (
    SELECT case_key, kind, on_zeros, is_baseline, coalesce(max(tflops) FILTER (NOT unverified), max(tflops)) AS tflops
    FROM tops WHERE case_key IS NOT NULL GROUP BY ALL)
SELECT kind, on_zeros, count(*) AS cases, geomean(share) AS mean, min(share) AS low, max(share) AS high
FROM (
    SELECT own.kind, own.on_zeros, own.tflops / base.tflops AS share
    FROM tuned own JOIN tuned base USING (case_key) WHERE base.is_baseline AND NOT own.is_baseline)
WHERE share > 0 GROUP BY ALL;
