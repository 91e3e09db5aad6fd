"""`m`, `n` and `k` as axes, and cases: inline and from CSV files."""

import json
import random
from itertools import product

import pytest
from tcsweep.kernels.errors import BadInput
from tcsweep.results.store.schema import point_columns
from tcsweep.sweeps import Sweep
from tcsweep.sweeps.preview import preview

GEMM = {"workload": "gemm", "axes": {"instruction": "cublas"}}
LAYERS = [{"label": "qkv", "n": 96, "k": 64}, {"label": "down", "n": 64, "k": 224}]


def gemm(overrides=(), axes=None, **keys):
    return Sweep.from_data(GEMM | {"axes": GEMM["axes"] | (axes or {})} | keys, overrides)


def labelled(sweep):
    """Also holds that the sweep counts its points, and reads back from JSON as the same ones."""
    points = [(point.id, point.label) for point in sweep.points()]
    again = Sweep.from_data(json.loads(json.dumps(sweep.to_data())))
    assert [(point.id, point.label) for point in again.points()] == points
    assert len(dict(points)) == len(points) == sweep.count()
    return [(point.axes.get("shape"), point.label) for point in sweep.points()]


def ids(sweep):
    return [point.id for point in sweep.points()]


def test_dimensions_give_the_ids_of_the_shapes():
    shapes = gemm(axes={"shape": ["1x96x64", "4x96x64"]})
    assert ids(gemm(axes={"m": {"from": 1, "to": 4, "times": 4}, "n": 96, "k": 64})) == ids(shapes)
    assert ids(gemm(axes={"m": [1, 4]}, cases=LAYERS[:1])) == ids(shapes)
    assert ids(gemm(["m=1,4"], {"shape": "7x96x64"})) == ids(shapes)
    assert ids(gemm(["shape=1x96x64,4x96x64"], {"m": 7}, cases=LAYERS)) == ids(shapes)
    assert ids(gemm(["m=1,4"], cases=[{"shape": "7x96x64"}])) == ids(shapes)
    assert ids(gemm(axes={"m": 1, "n": 96, "k": 64}, include=[{"m": 4}])) == ids(shapes)
    assert shapes.point({"instruction": "cublas", "m": 1, "n": 96, "k": 64}).id == ids(shapes)[0]


def test_dimensions_of_an_instruction_are_crossed_with_those_that_exist():
    axes = {"instruction": "wgmma", "m": 64, "n": {"from": 8, "to": 24, "step": 8}, "k": [16, 32]}
    sweep = Sweep(axes=axes | {"input_type": ["f16", "e4m3"]})
    assert {shape for shape, _ in labelled(sweep)} == {f"m64n{n}k{k}" for n in (8, 16, 24) for k in (16, 32)}
    assert sweep.count() == 6
    with pytest.raises(BadInput, match="k: 32 is in no point: PTX has no wgmma"):
        Sweep.from_data({"axes": axes})


def test_one_point_has_the_labels_of_all_its_cases():
    cases = [*LAYERS, {"label": "up", "n": 96, "k": 64, "input_type": "f16"}, {"n": 8, "k": 8}]
    include = [{"shape": "1x64x224", "label": "mine"}, {"shape": "2x2x2", "label": "it's <b>"}]
    sweep = gemm(axes={"m": 1}, cases=cases, include=include)
    assert labelled(sweep) == [
        ("m1n96k64", "qkv, up"),
        ("m1n64k224", "down, mine"),
        ("m1n8k8", None),
        ("m2n2k2", "it's <b>"),
    ]
    assert point_columns(next(sweep.points()))["label"] == "qkv, up"
    without = gemm(
        axes={"m": 1}, cases=[*LAYERS, LAYERS[0] | {"label": "up"}], exclude=[{"label": ["up", "down"]}]
    )
    assert labelled(without) == [("m1n96k64", "qkv")]


@pytest.mark.parametrize(
    ("workload", "axes"), [("gemm", {"shape": "1x1x1", "instruction": "mma"}), ("ldmatrix", {})]
)
def test_rules_remove_the_cases_of_one_point_one_by_one(workload, axes):
    cases = [{"label": "a"}, {"label": "b"}, {"label": "c", "mode": "sustained"}]
    sweep = Sweep(workload=workload, axes=axes, cases=cases, exclude=[{"label": "a"}, {"label": "b"}])
    assert [label for _, label in labelled(sweep)] == ["c"]
    assert preview(sweep).excluded == 2 and not sweep.expansion.idle_rules(2)


def test_cases_agree_with_a_plain_visit():
    draw = random.Random(0)
    values = {
        "m": [1, 2, 3],
        "n": [8, 16],
        "k": [8, 16],
        "fill": ["normal", "zeros"],
        "cache": ["cold", "warm"],
    }
    for _ in range(60):
        axes = {name: draw.sample(values[name], draw.randint(1, 2)) for name in ("m", "n", "k", "fill")}
        cases = [{"label": "plain"}] + [
            {"label": f"c{index}"}
            | {name: draw.choice(values[name]) for name in draw.sample(list(values), 2)}
            for index in range(4)
        ]
        expected = {}
        for case in cases:
            crossed = {"cache": ["cold"]} | axes | {name: [case[name]] for name in values if name in case}
            for point in product(*(crossed[name] for name in values)):
                m, n, k, fill, cache = point
                if m * n <= 32 and (k, cache) != (16, "warm"):
                    expected.setdefault((f"m{m}n{n}k{k}", fill, cache), set()).add(case["label"])
        if not expected:
            continue
        sweep = gemm(axes=axes, cases=cases, where="m * n <= 32", exclude=[{"k": 16, "cache": "warm"}])
        labelled(sweep)
        rows = map(point_columns, sweep.points())
        assert {(r["shape"], r["fill"], r["cache"]): set(r["label"].split(", ")) for r in rows} == expected


def test_cases_of_other_workloads(tmp_path):
    cases = [
        {"label": "old", "instruction": "wmma", "shape": "16x16x16"},
        {"instruction": "mma", "shape": "16x8x8"},
    ]
    assert labelled(Sweep(cases=cases, axes={"ilp": [1, 2]}))[1:3] == [
        ("m16n16k16", "old"),
        ("m16n8k8", None),
    ]
    assert labelled(Sweep.from_data({"cases": cases}, ["input_type=tf32"])) == [("m16n8k8", None)]
    loads = Sweep(
        workload="ldmatrix", cases=[{"label": "a", "ilp": 2}, {"label": "b"}], exclude={"label": "a"}
    )
    assert labelled(loads) == [(None, "b")]

    kernel = {"source": {"text": "m n label"}, "entry": "k", "flops": "M * K"}
    (tmp_path / "c.csv").write_text("Label,m,k\nsmall,2,3\n")
    sweep = Sweep(workload="custom", kernel=kernel, cases=tmp_path / "c.csv")
    assert [(point.axes, point.label) for point in sweep.points()] == [({"K": 3, "M": 2}, "small")]
    own = {"m": 1, "n": "big", "k": 3, "label": "x"}
    for keys in ({"axes": own}, {"include": [own]}):
        [point] = Sweep(workload="custom", kernel=kernel | {"flops": "m * k"}, **keys).points()
        assert (point.axes, point.label) == (own, None)


def test_a_large_sweep_of_cases_is_previewed_from_a_sample():
    cases = [{"input_type": kind, "n": 8, "k": 8} for kind in ("f16", "bf16")]
    counts = preview(gemm(axes={"m": range(1, 3001), "instruction": "wgmma", "stages": [2, 3]}, cases=cases))
    assert (counts.points, counts.kernels) == (12_000, 4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"axes": {"m": 1, "n": 2}}, "axes: k is missing"),
        ({"axes": {"shape": "1x1x1", "m": 2}}, "axes.m: give either shape, or m, n and k"),
        ({"axes": {"shape": "1x1x1", "label": "a"}}, "unknown gemm axis 'label'"),
        ({"cases": LAYERS}, "cases: m is missing; gemm needs it in the case or under axes"),
        ({"axes": {"m": 1, "n": 2}, "cases": LAYERS}, "axes.n: every case has its own n"),
        ({"cases": [{"shape": "1x1x1", "lable": "a"}]}, "the nearest valid one is label"),
        ({"cases": [{"shape": "1x1x1"}, {"shape": "2x1x1", "stages": 3}]}, "no GPU has this case: cublas"),
        ({"axes": {"m": 1}, "cases": LAYERS, "where": "n < 8"}, "no point is left: 'n < 8'"),
        ({"axes": dict.fromkeys("mnk", range(1, 200))}, "past the limit"),
        ({"axes": {"shape": "1x1x1", "tensor_parallel": 8}}, "it goes beside the model"),
        ({"axes": {"shape": "1x1x1", "input_type": "fp8"}}, "the nearest valid value is e4m3"),
        ({"axes": {"m": 1}, "cases": LAYERS, "where": "label != qkv"}, "unknown name 'label'"),
        ({"cases": 3}, "a CSV file"),
        ({"cases": "none.csv"}, "cannot read none.csv"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises(BadInput, match=message):
        gemm(**keys)


def test_a_case_may_be_labelled_sum(tmp_path):
    sweep = from_csv(tmp_path, "label,m,n,k\nmax,1,2,3\nsum,1,2,3")
    assert labelled(sweep) == [("m1n2k3", "max, sum")]


def from_csv(folder, data):
    (folder / "c.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    (folder / "s.yaml").write_text("workload: gemm\naxes: {instruction: cublas}\ncases: c.csv\n")
    return Sweep.load(folder / "s.yaml")


@pytest.mark.parametrize(
    "data",
    [
        "label,m,n,k\né,1,4096,8\n,2,16,8",
        "\ufeffK;N ; Label;M;\r\n8;4.096;é;1,0;\r\n;;;;\r\n\r\n8;16;;2;\r\n",
        "label\tm\tn\tk\né\t1\t4 096\t8\n\t2\t16\t8\n".encode("utf-16"),
        'My shapes, 2026\n\n# m,n,k,label\n1, "4,096", 8, "é"\n# small\n2,16,8\n',
        ",label,m,n,k\n0,é,1.0,4096,8\n,label,m,n,k\n1,,2.0,16,8\n",
        'label, m, n, k\n  "é" , 1, "4,096" , 8\n, 2, 16, 8\n',
        "m  n     k  label\n1  4.096e+03  8  é\n2  16    8\n",
        "sep=|\nShape|label\n1x4096x8|é\nm2n16k8|\n",
        "| label | m | n | k |\n|---|--:|--:|--:|\n| é | 1 | 4096 | 8 |\n| | 2 | 16 | 8 |\n",
        "label;m;n;k\né;1;4 096;8\nSubtotal;1;4 096;8\n;2;16;8\nSum;2;16;8\nTOTAL:;3;4 112;16\n",
        ",m,n,k,label\n0,1,4096,8,é\n1,2,16,8,\nTotal,,,16,\n",
        "m,n,k,label\n1,4096,8,é\n2,16,8,\nTotal,,,\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, data):
    sweep = from_csv(tmp_path, data)
    (tmp_path / "c.csv").unlink()
    assert labelled(sweep) == [("m1n4096k8", "é"), ("m2n16k8", None)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            "\nm,n,k,lable\n1,2,3,a",
            "c.csv:2: unknown column for gemm 'lable'; the nearest valid one is label",
        ),
        ('label,m,n,k\n"two\nlines",1,2,3\n\nb,1,x,3', "c.csv:5: n: 'x' is not a whole number"),
        ("m,n,k\n1,2,3\n1,2", "c.csv:3: k is missing"),
        ("m,n,k\n1,2,3\n1,4,096,3", "c.csv:3: the cell '3' has no column"),
        ("m;n;k\n1;4.000;3", "c.csv:2: n: '4.000' may be 4000 or a decimal"),
        ('label,m,n,k\na,1,2,3\n"b,1,2,3\nc,1,2,3', "c.csv:3: a quoted cell does not end"),
        ("m,n,M\n1,2,3", "c.csv:1: two columns are named m"),
        ("1,2,3\n4,5,6", "c.csv:1: it has only unknown columns"),
        ("label,m,n,k\na,1,2,3\nTotal,4,5,6", "c.csv:3: this total does not add up"),
        ("m,n,k,A Transpose\n1,2,3,T", "'A Transpose'; give A's and B's letters as one `layout`"),
        ("B,m,n,k,beta,notes\n4,1,2,3,1,x", "B, beta could change the product"),
        ("m,n,k,format\n1,2,3,fp8", "format could change the product"),
        ("m,n,k,transa\n1,2,3,False", "transa could change the product"),
        ("m,n,k,bsz,E,use_fp8,elem_size\n1,2,3,4,8,1,1", "bsz, E, use_fp8, elem_size could change"),
        ("m,n,k,use_fp8_w8a8,recipe\n1,2,3,True,rowwise", "use_fp8_w8a8, recipe could change"),
        ("m,n,k,num_gemms,H,acc,provider\n1,2,3,4,8,1,torch-fp8", "num_gemms, H, acc, provider could"),
        ("label m  n  k  batch\na     1  2  3  8\nb        2  3  8", "c.csv:3: spaces cannot show which"),
        ("m,n,k,sparsity\n1,2,3,0.5", "sparsity could change"),
        ("m,n,k,bytes_per_element,bits\n1,2,3,0.5,4.25", "bytes_per_element, bits could change"),
        ("m,n,k,scale\n1,2,3,row", "'scale'; use one of .*scaling"),
        ("m,n,k,dtype\n1,2,3,float", "the nearest valid value is tf32"),
        ("m,n,k,a_type\n1,2,3,CUDA_R_8F_E4M3", "c.csv:2: input_type: 'CUDA_R_8F_E4M3' is not one of"),
        ("m,n,k,dtype\n1,2,3,bf16\n1,2,3,n/a", "c.csv:3: input_type: 'n/a' is not one of"),
        ("m,n,k,A\n1,2,3,b1:row", "c.csv:2: input_type: 'b1' is not one of"),
        (b"PK\x03\x04\x14\x00\xe9", "is a spreadsheet"),
        (b"\x1f\x8b\x08\x00", "is Parquet or gzip"),
        ("tokens,n,k\n1,2,3", "tokens could change the product"),
        ("m,n,k,a_dtype,b_dtype\n1,2,3,bf16,int8", "c.csv:2: input_type: two columns give it"),
        (
            "[2026-03-02 09:00:00][cublasLt][100][Info] cuBLASLt v13.0",
            "is a cuBLASLt log; a file of cases is",
        ),
        ('{"traceEvents": []}', "is a profiler's trace"),
        ('{"model_type": "llama"}', "goes in as {model: c.csv}"),
        ("Validator,PT_VERSION,2.11.0", "TunableOp"),
        ("m,n,k\n", "c.csv:1: no case follows"),
        ("\n", "c.csv:1: the file is empty"),
        (b"label,m,n,k\n\xe9,1,2,3", "c.csv:2: this line is not UTF-8"),
    ],
)
def test_a_wrong_csv_is_named_with_its_line(tmp_path, data, message):
    with pytest.raises(BadInput, match=f"s.yaml:3: cases: .*{message}"):
        from_csv(tmp_path, data)


def settings_of(sweep, *names):
    return [tuple(map(point_columns(point).get, names)) for point in sweep.points()]


def test_columns_that_are_no_axis_are_listed_once_and_repeats_are_read(tmp_path):
    rows = (f"mm,{1 + at % 2},8,8,torch.bfloat16,torch.float32,1,{at}.5" for at in range(40_000))
    with pytest.warns(match="left out: Name, batch_size, time$") as caught:
        sweep = from_csv(tmp_path, "\n".join(["Name,M,N,K,dtype,out_dtype,batch_size,time", *rows]))
    assert len(caught) == 1
    assert settings_of(sweep, "m", "input_type", "output_type") == [(1, "bf16", "f32"), (2, "bf16", "f32")]


def test_results_and_switches_that_are_off_change_no_product(tmp_path):
    table = "M N K FP8 batch_time_ms GROUP_SIZE_M grouped_gemm use_dtype_test\n1 2 3 41.5 0.02 8 0 false"
    with pytest.warns(match="left out: FP8, batch_time_ms, GROUP_SIZE_M, grouped_gemm, use_dtype_test$"):
        sweep = from_csv(tmp_path, f"The m n k of a model\n{table}")
    assert settings_of(sweep, "m", "n", "k") == [(1, 2, 3)]


def test_a_frame_as_pandas_prints_it(tmp_path):
    sweep = from_csv(tmp_path, "   m   n   k\n0  1   8  16\n1  2  32  64\n")
    assert settings_of(sweep, "m", "n", "k") == [(1, 8, 16), (2, 32, 64)]


def test_the_output_of_cutlass_gives_its_problems(tmp_path):
    header = "Provider,gemm_kind,m,n,k,A,B,C,D,beta,batch_count,accum,cta_m,cluster_m,stages,Runtime\n"
    row = "CUTLASS,universal,8,16,32,f16:column,f16:row,void:column,f32:row,0,{},f32,{},1,3,0.1\n"
    with pytest.warns(match="Provider"):
        sweep = from_csv(tmp_path, header + row.format(1, 128) + row.format(1, 256) + row.format(4, 128))
    assert settings_of(sweep, "layout", "batch", "output_type") == [("nt", 1, "f32"), ("nt", 4, "f32")]


def test_a_few_columns_of_cutlass_keep_their_types(tmp_path):
    sweep = from_csv(tmp_path, "m,n,k,A,B\n8,16,32,fe4m3:row,fe4m3:column\n8,16,32,bf16:column,bf16:column")
    assert set(settings_of(sweep, "input_type", "layout")) == {("e4m3", "tn"), ("bf16", "nn")}


def test_layers_that_may_be_alternatives_are_pointed_out(tmp_path):
    with pytest.warns(match="2 different layers are labelled qkv.*`layer_of`"):
        from_csv(tmp_path, "label,m,n,k,layers\nqkv,1,16,32,4\nqkv,1,32,64,8")
