"""Exit 0 is earned and exit 1 is a verdict: neither comes from a run without results, or a breakdown."""

import resource
import subprocess
from functools import partial

import pytest
from stand_in import card_of
from synthetic import A100, MAIN, card, command, micro, unmeasured, write_run
from tcsweep import results

COMPARE = [*MAIN, "compare", "h100-gemm", "h100-gemm", "--store", "builtin"]
BUG = unmeasured(micro(ilp=2), "failed", flags=["internal_error"])


@pytest.mark.parametrize(
    ("rows", "code"),
    [
        ([micro(), unmeasured(micro(ilp=2), "unsupported")], 0),
        ([unmeasured(micro(), "unsupported")], 4),
        ([micro(), unmeasured(micro(card(0, A100)), "infeasible")], 4),
        ([micro(), BUG], 3),
        ([unmeasured(micro(), "rejected"), BUG], 1),
    ],
)
def test_a_run_s_code_follows_from_its_rows(tmp_path, rows, code):
    write_run(tmp_path, "run", rows, cards=[vars(card_of())])
    assert command("wait", "run", store=tmp_path)[0] == code


def test_a_traceback_exits_3(monkeypatch):
    monkeypatch.setattr(results, "compare", lambda *_, **__: {}["bug"])
    code, _, err = command("compare", "a", "b", store="builtin")
    assert code == 3 and "tcsweep itself broke" in err


def test_a_full_disk_under_the_output_exits_3_with_one_line():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(COMPARE, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1) and "No space left" in done.stderr


def test_a_report_that_cannot_be_written_leaves_the_old_one(tmp_path):
    (page := tmp_path / "report.html").write_text("last night's")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (300_000, 300_000))
    report = [*MAIN, "report", "h100-forum-wmma", "--store", "builtin", "-o", page]
    assert subprocess.run(report, preexec_fn=limit, capture_output=True).returncode == 3
    assert (page.read_text(), len(list(tmp_path.iterdir()))) == ("last night's", 1)


@pytest.mark.parametrize(
    "arguments", [COMPARE, [*MAIN, "query", "FROM best", "--store", "builtin"]], ids=["compare", "query"]
)
def test_reading_works_in_2_gb_of_addresses(arguments):
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (2 << 30, 2 << 30))
    done = subprocess.run(arguments, preexec_fn=limit, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "url", ["s3://bucket/runs?secret_key=hunter2", "s3://key:hunter2@bucket/runs", "gs://u:hunter2@b/x"]
)
def test_a_store_s_url_with_options_or_credentials_is_refused_without_an_echo(url):
    code, out, err = command("runs", store=url)
    assert code == 2 and "no credentials and no options" in err and "hunter2" not in out + err
