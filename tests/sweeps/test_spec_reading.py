"""A spec as people save it gives the clean file's points, and a wrong one gets its line and cause."""

import pytest
from tcsweep.kernels.errors import BadInput
from tcsweep.sweeps import Sweep, bundled

CLEAN = """\
name: clean
axes:
  instruction: mma
  shape: m16n8k16
  input_type: [f16, bf16]
  ilp: [1, 2]
  warps_per_block: [8, 10]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, encoding="utf-8"):
        path = tmp_path / "spec.yaml"
        path.write_bytes(text.encode(encoding))
        return Sweep.load(path, overrides)

    return load


def ids(sweep):
    return [point.id for point in sweep.points()]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_encodings_and_crlf(load, encoding):
    assert ids(load(f"# m × n\n{CLEAN}".replace("\n", "\r\n"), encoding=encoding)) == ids(load(CLEAN))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f16,", "FP16,"),
        ("mma", "mma.sync"),
        ("8, 10", '"8", 010'),
        ("8, 10", "8, 10, 8, 10.0"),
        ("[8, 10]", "{from: 8, to: 11, step: 2}"),
        ("[1, 2]", "{from: 1, to: 3, times: 2}"),
        ("[1, 2]", "[1, {from: 1, to: 2}]"),
        ("[1, 2]", "\n  - 1\n  - 2"),
        ("m16n8k16", "16 x 8 x 16"),
        ("m16n8k16", "16×8×16"),
        ("  ilp: ", "\xa0\xa0ilp:\xa0"),
        ("  ilp: [1, 2]", "  <<: [{ilp: [&one 1, 2, *one]}, {ilp: 7, shape: m16n8k8}]"),
        ("  ilp:", "  fill: normal\n  accumulate_type: float32\n  ilp:"),
        ("name: clean", "---\nexclude:\ninclude:\ntiming: {}"),
        ("10]\n", "10]\n---\n"),
    ],
)
def test_spellings(load, old, new):
    assert old in CLEAN
    assert ids(load(CLEAN.replace(old, new))) == ids(load(CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("name:", "nmae:", 1, "unknown key 'nmae'; the nearest valid one is name"),
        ("name: clean", "ilp: 2", 1, "indent it under axes"),
        ("name: clean", "workload: microbnech", 1, "nearest valid value is microbench"),
        ("name: clean", "repeats: 0", 1, "nearest valid value is 1"),
        ("name: clean", "repeats: yes", 1, "not a whole number"),
        ("name: clean", "timeout_s: 1:30", 1, "not a number"),
        ("name: clean", "timeout_s: nan", 1, "not a number"),
        ("name: clean", "placement: every-gpu", 1, "nearest valid value is every_gpu"),
        ("name: clean", "timing:\n  warmups: 3", 2, "nearest valid one is warmup"),
        ("name: clean", "timing: 3", 1, "key: value"),
        ("name: clean", "name: !!python/name:os.system x", 1, "tag"),
        ("name: clean", "name: a\x00", 1, "cannot stand in a YAML file"),
        ("name: clean", "name: a\n---", 3, "second document"),
        ("name: clean", "exclude:\n- {ilp: 1}\n- {ilps: 1}", 3, "nearest valid one is ilp"),
        ("name: clean", "exclude:\n- {}", 2, "exclude everything"),
        ("name: clean", "exclude:\n- ilp", 2, "key: value"),
        ("name: clean", "exclude: [{ilp: 2}]", 6, "2 is in no point: exclude removes"),
        ("name: clean", "exclude: [{instruction: mma}]", 1, "no point is left"),
        ("name: clean", "include:\n- {ilp: [3, 4]}", 2, "expected one value"),
        ("name: clean", "include:\n- {ilp: 3}\n- {instruction: wgmma}", 3, "no GPU has this point"),
        ("ilp:", "ipl:", 6, "nearest valid one is ilp"),
        ("ilp:", "shape:", 6, "duplicate key 'shape', first given on line 4"),
        ("  ilp", "\tilp", 6, "tab"),
        ("[1, 2]", "[]", 6, "no values"),
        ("[1, 2]", "", 6, "no values"),
        ("[1, 2]", "[null, 2]", 6, "no values"),
        ("[1, 2]", "yes", 6, "'yes' is not a whole number"),
        ("[1, 2]", "1:8", 6, "{from: 1, to: 8}"),
        ("[1, 2]", "1, 2", 6, "write a list as [1, 2]"),
        ("[1, 2]", "all", 6, "`all` has no meaning"),
        ("[1, 2]", "\n  - 1\n  - 0", 8, "nearest valid value is 1"),
        ("[1, 2]", "{from: 4, to: 1}", 6, "in rising order"),
        ("[1, 2]", "{from:1, to:4}", 6, "space after the colon"),
        ("[1, 2]", "{from: 1}", 6, "both from and to"),
        ("[1, 2]", "{from: 1, to: 4, step: 0}", 6, "above 0"),
        ("[1, 2]", "{from: 1, to: 4, times: 1}", 6, "above 1"),
        ("[1, 2]", "{from: 1, to: 4, step: 1.5}", 6, "not a whole number"),
        ("[1, 2]", "{from: 1, to: 9999}", 6, "nearest valid value"),
        ("[1, 2]", "[1, 2", 7, "starts on line 6"),
        ("[1, 2]", "*gone", 6, "no anchor"),
        ("[1, 2]", "&self [*self]", 6, "no anchor"),
        ("bf16", "bf61", 5, "nearest valid value is bf16"),
        ("m16n8k16", "m16n8k17", 4, "nearest valid value is m16n8k16"),
        ("m16n8k16", "[m16n8k16,\n    m64n256k16]", 5, "m64n256k16 is in no point"),
        ("  shape: m16n8k16\n", "", 2, "shape is missing"),
    ],
)
def test_mistakes(load, tmp_path, old, new, line, cause):
    with pytest.raises(BadInput) as error:
        load(CLEAN.replace(old, new))
    assert str(error.value).startswith(f"{tmp_path / 'spec.yaml'}:{line}: ")
    assert cause in str(error.value)
    assert "\n" not in str(error.value)


def test_a_value_that_is_like_none_of_the_choices_gets_no_guess(load):
    with pytest.raises(BadInput, match=r"'none' is not one of [^;]*$"):
        load(CLEAN.replace("bf16", "none"))


def bomb(form):
    levels = (f"k{i + 1}: &k{i + 1} " + form.format(", ".join([f"*k{i}"] * 9)) for i in range(12))
    return "k0: &k0 {a: 1}\n" + "\n".join(levels)


OVERSIZED = {
    "file": ("#" * 2**20 + "\n" + CLEAN, "1 MiB"),
    "range": (CLEAN + "  iterations: {from: 1, to: 2000000000}", "2,000,000 points"),
    "grid": (CLEAN + "  iterations: {from: 1, to: 250001}", "2,000,000 points"),
    "aliases": (bomb("[{}]"), "aliases included"),
    "merge keys": (bomb("{{<<: [{}]}}"), "unknown key 'k0'"),
    "nesting": ("axes: " + "[" * 100_000, "nested|nesting"),
    "nesting by aliases": ("a: &a 1\n" + "".join(f"k{i}: &a [*a]\n" for i in range(2000)), "nested"),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_oversized(load, case):
    text, cause = OVERSIZED[case]
    with pytest.raises(BadInput, match=cause):
        load(text)


def test_the_limit_itself_is_allowed(load):
    assert load(CLEAN + "  iterations: {from: 1, to: 250000}").count() == 2_000_000


@pytest.mark.parametrize(("text", "cause"), [("# nothing\n", "empty"), ("- 1\n", "not a spec")])
def test_not_a_spec(load, text, cause):
    with pytest.raises(BadInput, match=cause):
        load(text)


def test_name_defaults_to_the_stem(load):
    assert load(CLEAN.replace("name: clean", "description: >\n  Two\n  lines")).name == "spec"


def test_a_missing_file_names_the_nearest_bundled_sweep():
    with pytest.raises(BadInput, match=r"no such file.*nearest bundled one is quickstart"):
        Sweep.load("quikstart")


def test_a_folder_does_not_hide_a_bundled_sweep(tmp_path, monkeypatch):
    name, path = next(iter(bundled().items()))
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    assert Sweep.load(name) == Sweep.load(path)


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("[16, 4,096]", [16, 4096]),
        ("4,096", [4096]),
        ("[1,024.0]", [1024]),
        ("[256,512,1,024,2,048]", None),
        ("[512,1,024]", [512, 1024]),
        ("[1,048,576]", [1048576]),
        ("[64,128,256]", [64, 128, 256]),
        ("[64,128]", [64, 128]),
        ("[100,200,300]", [100, 200, 300]),
        ("[16,32,96,160]", [16, 32, 96, 160]),
        ("[8, 192]  # not 8,192", [8, 192]),
        ("{from: 1,024, to: 2,048, times: 2}", [1024, 2048]),
        *((text, None) for text in ("[1,536]", "[256, 8,192]", "[512,1,536]", "[4,194,304]", "8,192")),
    ],
)
def test_a_thousands_separator_is_read_or_refused_and_never_split(load, written, values):
    for spec, *overrides in (
        [f"{CLEAN}  iterations: {written}"],
        [CLEAN, f"iterations={written.partition('#')[0]}"],
    ):
        if values:
            assert load(spec, *overrides).axes["iterations"] == values
        else:
            with pytest.raises(BadInput, match=r"may be one number or several; write \d+ or \d+, \d+"):
                load(spec, *overrides)


def test_so_is_one_in_a_condition(load):
    spec = f"{CLEAN}  iterations: [16, 24, 1024]\nwhere: iterations in "
    assert {point.axes["iterations"] for point in load(f"{spec}[16, 24, 1,024]").points()} == {16, 24, 1024}
    with pytest.raises(BadInput, match="write 1536 or 1, 536"):
        load(f"{spec}[16, 1,536]")


def test_a_rule_that_matches_nothing_is_a_warning(load):
    with pytest.warns(UserWarning, match=r"spec.yaml:10: exclude: this rule matches no point"):
        sweep = load(CLEAN + "exclude:\n- {ilp: 2, input_type: f16}\n- {ilp: 3}")
    assert sweep.count() == 6


@pytest.mark.parametrize(
    "values", ["2,4,8", "2, 4, 8", "[2, 4, 8]", "{from: 2, to: 8, times: 2}", "2,04,8,8"]
)
def test_override_forms(load, values):
    assert load(CLEAN, f"ilp={values}").axes["ilp"] == [2, 4, 8]


def test_an_override_may_add_an_axis_and_strand_the_files_values(load):
    both = CLEAN.replace("mma", "[mma, wgmma]").replace("m16n8k16", "[m16n8k16, m64n8k16]")
    sweep = load(both, "instruction=mma", "fill=all")
    assert (sweep.axes["shape"], sweep.count()) == (["m16n8k16"], 8 * 3)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("ilp", "AXIS=VALUES"),
        ("ilp=", "no values"),
        ("ipl=2", "nearest valid one is ilp"),
        ("ilp=1:8", "{from: 1, to: 8}"),
        ("ilp={from: 1", "not valid YAML"),
        ("ilp=1]: [2", "a key must be a name"),
        ("instruction=mma,wgmma", "wgmma is in no point"),
        ("instruction=wgmma", "no point is left"),
    ],
)
def test_a_wrong_override_is_blamed(load, option, cause):
    with pytest.raises(BadInput) as error:
        load(CLEAN, option)
    assert str(error.value).startswith(f"--set {option}: ")
    assert cause in str(error.value)
