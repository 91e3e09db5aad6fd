"""The help, usage errors and Ctrl-C. `make test-floors` runs these with the oldest libraries too."""

import subprocess
import sys

import pytest
from tcsweep.orchestrator.cli.application import GROUPS, app
from typer.main import get_command
from typer.testing import CliRunner

COMMANDS = list(get_command(app).commands)

# As a C extension does, this import makes another error of a KeyboardInterrupt.
INTERRUPTED_IMPORT = """
import signal, sys
class Finder:
    def find_spec(self, name, *_):
        if name == module:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("initialization failed")
module = sys.argv.pop(1)
sys.meta_path.insert(0, Finder())
from tcsweep.orchestrator.cli import main
main()
"""


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_the_help_has_every_command_in_a_group():
    done = invoke("--help")
    assert done.exit_code == 0 and "Commands" not in done.output and "bool" not in done.output
    places = [done.output.index(word) for word in ("Write a spec", " plan ", "Measure", " submit ")]
    assert places == sorted(places) and all(title in done.output for title in GROUPS)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_help_in_which_no_flag_takes_a_value(name):
    done = invoke(name, "--help")
    assert done.exit_code == 0 and "Show this message" in done.output and "bool" not in done.output


@pytest.mark.parametrize("name", ["plan", "query", "explain", "compare"])
def test_a_missing_argument_is_a_usage_error(name):
    done = invoke(name)
    assert done.exit_code == 2 and "Missing argument" in done.output


@pytest.mark.parametrize("module", ["typer", "pydantic", "duckdb"])
def test_ctrl_c_during_an_import_ends_the_command_in_silence(module):
    command = [sys.executable, "-c", INTERRUPTED_IMPORT, module, "query", "SELECT 1", "--store", "builtin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


def test_ctrl_c_during_a_query_ends_the_command_in_silence():
    endless = "SET threads = 1; SELECT sum(hash(range)) FROM range(100000000000)"
    script = """
import os, signal, threading
from tcsweep.orchestrator.cli import main
from tcsweep.results import queries
def interrupted(*given, answer=queries._answer):
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    return answer(*given)
queries._answer = interrupted
main()
"""
    command = [sys.executable, "-c", script, "query", endless, "--store", "builtin"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")
