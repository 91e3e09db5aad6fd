"""Users' CUDA files compile as they are written, and what is wrong with them is named."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from measuring import predictor, row, rows, troubles
from tcsweep.kernels.errors import BadInput, Unavailable
from tcsweep.kernels.toolchain import user_compilation
from tcsweep.sweeps import Sweep

CASES = Path(__file__).parents[1] / "cases"
EXAMPLES = Path(__file__).parents[2] / "examples"
Y = {"name": "y", "type": "f32", "shape": [4, 64], "output": True}
FILES = {
    "src/k.cu": '#include "scale.cuh"\n#include <util/one.h>\nnamespace ops {\ntemplate <int F, class T>\n'
    "__global__ void k(T* y) { y[threadIdx.x] = scale<F>(ONE); } }\n",
    "src/scale.cuh": '#pragma once\n#include "../src/scale.cuh"\n'
    "template <int F> __device__ float scale(float x) { return F * x; }\n",
    "common/util/one.h": '// #include "gone.h"\n#include "two.h"\n#define ONE (TWO - 1)\n',
    "common/util/two.h": "#define TWO 2\n",
    "common/unused.h": "#error\n",
}


def has_nvcc():
    try:
        return user_compilation._nvcc() and shutil.which("g++")
    except Unavailable:
        return False


needs_nvcc = pytest.mark.skipif(not has_nvcc(), reason="needs nvcc and g++")
BY_COMPILER = pytest.mark.parametrize("compiler", ["nvrtc", pytest.param("nvcc", marks=needs_nvcc)])


@pytest.fixture
def load(tmp_path):
    def load(files=(), folder="a", axes=None, **kernel):
        usual = {"source": "src/k.cu", "entry": "ops::k<F, float>", "include": ["common"], "defines": []}
        kernel = usual | {"arguments": [Y], "grid": 1, "flops": 1} | kernel
        spec = {
            "workload": "custom",
            "kernel": {key: value for key, value in kernel.items() if value is not None},
        }
        spec = yaml.safe_dump(spec | {"axes": axes or {"F": 3}}, sort_keys=False, default_flow_style=None)
        for name, text in (FILES | dict(files) | {"spec.yaml": spec}).items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text)
        return Sweep.load(tmp_path / folder / "spec.yaml")

    return load


def first(sweep, model="h100"):
    return row(predictor(model), next(sweep.points()))


@pytest.mark.parametrize(
    "name",
    ["toolkit-headers", "axis-named-like-parameter", pytest.param("template-kernel", marks=needs_nvcc)],
)
def test_the_cases_compile(name):
    assert (
        troubles(rows(predictor("h100"), Sweep.load(CASES / name / "spec.yaml").points()), ("predicted",))
        == []
    )


@pytest.mark.parametrize(
    ("name", "opcode"), [("wmma", "HMMA"), pytest.param("tma", "HGMMA", marks=needs_nvcc)]
)
def test_the_examples_compile(name, opcode):
    found = first(Sweep.load(EXAMPLES / name / "spec.yaml"))
    assert (found["status"], found["shape"], found["cache"]) == ("predicted", "m4096n4096k4096", "cold")
    assert found["tensor_opcode"].startswith(opcode)


@BY_COMPILER
def test_headers_travel_with_the_sweep_and_are_hashed(load, tmp_path, compiler):
    sweep = load(compiler=compiler)
    assert set(sweep.kernel.source.headers) == {"src/scale.cuh", "common/util/one.h", "common/util/two.h"}
    data = json.loads(json.dumps(sweep.to_data()))
    shutil.rmtree(tmp_path / "a")
    before = first(Sweep.from_data(data))
    assert before["status"] == "predicted" and str(tmp_path) not in str(data)
    assert before["point_id"] == next(load(folder="elsewhere", compiler=compiler).points()).id
    after = first(load({"common/util/two.h": "#define TWO 3\n"}, compiler=compiler))
    assert all(after[name] != before[name] for name in ("point_id", "kernel_hash", "sass_hash"))


def test_a_header_of_the_working_folder_is_hashed_too(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"common/util/two.h": '#include "here.h"\n'}
    Path("here.h").write_text("#define TWO 2\n")
    assert first(load(files))["status"] == "predicted"
    Path("here.h").write_text("#error edited\n")
    assert "here.h(1): catastrophic error: #error directive: edited" in first(load(files))["reason"]


@BY_COMPILER
@pytest.mark.parametrize(
    ("files", "kernel", "words"),
    [
        ({"src/scale.cuh": '\n#include "gone.h"\n'}, {}, ["src/scale.cuh", "2", "gone.h", "`include`"]),
        ({"common/util/two.h": "\n\nint broken(;\n"}, {}, ["common/util/two.h(3)"]),
        ({}, {"entry": "ops::k<float, F>"}, ["no kernel ops::k<float, 3>", "instance of function template"]),
        (
            {},
            {"entry": "ops::kk<F, float>"},
            ["src/k.cu has no kernel ops::kk<3, float>", "its kernels are: k"],
        ),
        ({}, {"defines": None}, ["the axis F becomes a macro", "src/scale.cuh(3)", "`defines`"]),
    ],
    ids=["header", "syntax", "template", "name", "macro"],
)
def test_a_mistake_is_named_first_with_the_users_file_and_line(load, compiler, files, kernel, words):
    reason = first(load(files, compiler=compiler, **kernel))["reason"]
    assert [word for word in words if word not in reason.partition("\n")[0]] == [], reason
    assert "/tmp" not in reason


def test_the_compilers_words_come_before_a_guess(load):
    source = "constexpr int f = F;\n__global__ void k(float* y) { *y = F F; }"
    assert first(load({"src/k.cu": source}, entry="k", defines=None))["reason"].startswith("compile error")


def test_host_code_is_sent_to_nvcc(load):
    host = "#include <iostream>\n" + FILES["src/k.cu"]
    assert "`compiler: nvcc`" in first(load({"src/k.cu": host}))["reason"]


@needs_nvcc
def test_a_missing_host_compiler_is_the_machines_lack(load, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Unavailable, match=r"needs g\+\+"):
        first(load(compiler="nvcc", axes={"F": 77}))


def test_options_reach_the_compiler_and_own_integer_types_still_compile(load):
    source = """typedef unsigned long uint64_t;
    consteval int one() { return 1; }
    extern "C" __global__ void k(float* y) { *y = uint64_t(A) + one(); }"""
    assert (
        first(load({"src/k.cu": source}, entry="k", options="-DA=F -std=c++20", defines=["F"]))["status"]
        == "predicted"
    )


def test_cache_may_still_be_an_axis_of_the_kernels_own(load):
    source = 'extern "C" __global__ void k(float* y) { *y = cache; }'
    found = rows(
        predictor("h100"),
        load({"src/k.cu": source}, entry="k", defines=None, axes={"cache": [1, 2]}).points(),
    )
    assert len({each["sass_hash"] for each in found}) == 2 and {each["cache"] for each in found} == {"warm"}


MAP = {"name": "map", "tensor_map": "y", "box": [4, 32], "swizzle": 128}
TAKES_A_MAP = {"src/k.cu": "#include <cuda.h>\n__global__ void k(const __grid_constant__ CUtensorMap map) {}"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"box": [4, 64]}, "256 bytes, more than the swizzle's 128; a last extent of 32"),
        ({"box": [32]}, "as many extents"),
        ({"box": [4, 3]}, "multiple of 16"),
        ({"box": [512, 32]}, "over 256"),
        ({"shape": [8, 64]}, "reaches 512 elements, and y has 256"),
        ({"tensor_map": "x"}, "there is no buffer x"),
        ({"swizzle": 100}, "not one of 0, 32, 64, 128"),
        ({"fill": "zeros"}, "only a buffer has fill"),
    ],
)
def test_a_wrong_descriptor_is_refused_with_its_line(load, change, words):
    with pytest.raises(BadInput, match=r"spec.yaml:\d+: .*" + words):
        load(TAKES_A_MAP, entry="k", arguments=[Y, MAP | change], flops="F")


def test_descriptors_are_held_against_the_cubin_and_the_card(load):
    def planned(*arguments, model="h100", **more):
        return first(load(TAKES_A_MAP, entry="k", arguments=list(arguments), flops="F", **more), model)

    hidden = Y | {"passed": False}
    assert planned(hidden, MAP)["status"] == "predicted"
    assert "have [128] bytes, and the spec's arguments [8, 128]" in planned(Y, MAP)["reason"]
    assert "arguments [8]; see" in planned(hidden, MAP | {"pointer": True})["reason"]
    assert planned(hidden, MAP, model="a100")["status"] == "unsupported"
    assert planned(hidden, MAP | {"box": [4, "F"]}, axes={"F": [64, 32]})["status"] == "infeasible"
    assert "must tile the grid" in planned(hidden, MAP, cluster=2)["reason"]


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ({"include": ["nowhere"]}, "there is no folder"),
        ({"options": ["-I../x"]}, "under `include`"),
        ({"options": "-O3 -arch=sm_80"}, "its own architecture"),
        ({"defines": ["G"]}, "unknown axis 'G'"),
        ({"source": {"text": "", "headers": {"../x.h": ""}}}, "not within"),
    ],
)
def test_a_wrong_key_is_refused(load, kernel, words):
    with pytest.raises(BadInput, match=words):
        load(**kernel)


@BY_COMPILER
def test_headers_that_a_macro_names_or_that_are_probed_travel_too(load, tmp_path, compiler):
    source = f"""#define NAME "{tmp_path}/a/src/far.h"
    #include NAME
    #if !__has_include("probed.h")
    #error
    #endif
    __global__ void k(float* y) {{ *y = FAR; }}"""
    files = {"src/k.cu": source, "src/far.h": "#define FAR 1", "src/probed.h": ""}
    sweep = load(files, entry="k", compiler=compiler, axes={"mode": "burst"})
    (tmp_path / "a/src/far.h").write_text("#error")
    assert troubles(rows(predictor("h100"), sweep.points()), ["predicted"]) == []


@BY_COMPILER
def test_parameter_types_pick_an_overload(load, compiler):
    files = {"src/k.cu": "__global__ void k(float* y) { *y = 1; }\n__global__ void k(int n) {}"}
    chosen, open_ended = (
        first(load(files, entry=entry, compiler=compiler, axes={"mode": "burst"}))
        for entry in ("k(float*)", "k")
    )
    assert chosen["status"] == "predicted"
    assert "overloaded" in open_ended["reason"] and "an overload as k(int)" in open_ended["reason"]
