"""The manual's recipe for two nodes, and then the loss of the head under a run."""

import subprocess

import pandas as pd
from hosts import TCSWEEP, isolate, until, write_spec

folder, (head, other) = isolate(2)

head.run("ray", "get-auth-token", "--generate")
for host, role in (
    (head, ["--head", "--port=6379", "--disable-usage-stats"]),
    (other, ["--address=h1:6379"]),
):
    started = host.start("ray", "start", *role, "--num-gpus=1", env={"STAND_IN_NODE": f"{host.name}:Alpha"})
    assert started.wait() == 0, host.log.read_text()

write_spec(200)
other.run(*TCSWEEP, "run", "spec.yaml", "--address", "auto", env={"STAND_IN_POINT_S": "0.01"})
frame = pd.read_parquet("runs")
assert sorted(frame.iterations) == list(range(1, 201)) and set(frame.host) == {"h1", "h2"}
print("two nodes shared the rows")

drivers = {}
for host in (head, other):
    command = [*TCSWEEP, "run", "spec.yaml", "--address", "auto", "--gpus", 1, "--store", host.name]
    drivers[host] = host.start(*command, env={"STAND_IN_POINT_S": "2"}, stderr=subprocess.PIPE)
until(lambda: len(list(folder.glob("h?/*/part-000001*"))) == 2, "both runs' rows")
head.kill("/core/src/ray/")  # its control store and its raylet
for host, driver in drivers.items():
    errors = driver.communicate(timeout=120)[1]
    assert driver.returncode == 3 and "tcsweep resume" in errors, (host.name, driver.returncode, errors)
    print(f"on {host.name}: {errors.strip().splitlines()[-1]}")
