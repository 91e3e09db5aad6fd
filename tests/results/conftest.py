import pytest
from synthetic import write_run
from tcsweep.results import compare, fleet


@pytest.fixture
def compared(tmp_path):
    def run(rows_a, rows_b, **options):
        write_run(tmp_path, "a", rows_a)
        write_run(tmp_path, "b", rows_b)
        return compare("a", "b", tmp_path, **options)

    return run


@pytest.fixture
def judged(tmp_path):
    def run(rows, **manifest):
        write_run(tmp_path, "run", rows, **{"placement": "every_gpu"} | manifest)
        return fleet("run", tmp_path)

    return run
