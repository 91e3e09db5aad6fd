"""The KubeRay example, and stores that would be deleted with their pod. No cluster is started."""

from importlib.metadata import version
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from ray.scripts.scripts import start
from tcsweep.kernels.errors import BadInput
from tcsweep.orchestrator import submit as submit_run
from tcsweep.orchestrator.jobs import detached

HERE = Path(__file__).parent
CLUSTER = yaml.safe_load((HERE.parents[1] / "examples/kuberay.yaml").read_text())
GROUPS = [CLUSTER["spec"]["headGroupSpec"], *CLUSTER["spec"]["workerGroupSpecs"]]


def test_the_example_fits_kuberays_schema_and_has_a_token():
    jsonschema.validate(CLUSTER, yaml.safe_load((HERE / "kuberay_schema.yaml").read_text()))
    assert CLUSTER["spec"]["authOptions"] == {"mode": "token"}


@pytest.mark.parametrize("group", GROUPS)
def test_each_pod_is_valid_and_ray_knows_its_options(group):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | group["template"]
    kubernetes_validate.validate(pod, "1.33", strict=True)
    options = {name for parameter in start.params for name in parameter.opts}
    assert {f"--{name}" for name in group["rayStartParams"]} <= options
    assert pod["spec"]["containers"][0]["image"].endswith(f":{version('tcsweep')}")


MOUNTS = r"""1 0 0:1 / / rw - overlay overlay rw
2 1 8:1 /var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/logs /scratch rw - ext4 /dev/sda1 rw
3 1 0:2 / /dev/shm rw - tmpfs tmpfs rw
4 2 8:16 / /scratch/claim rw - ext4 /dev/sdb rw
5 1 0:3 / /team\040share rw - nfs4 server:/share rw
"""


@pytest.fixture
def pod(tmp_path, monkeypatch):
    (tmp_path / "mountinfo").write_text(MOUNTS)
    monkeypatch.setattr(detached, "_MOUNTS", tmp_path / "mountinfo")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("store", ["/home/ray/runs", "/scratch/runs", "/dev/shm/runs", "/scratch/claimed"])
def test_a_pods_own_disk_is_refused(pod, monkeypatch, store):
    with pytest.raises(BadInput, match=r"pod's own disk.*s3://"):
        detached.require_lasting(Path(store))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    detached.require_lasting(Path(store))


@pytest.mark.parametrize("store", ["/scratch/claim", "/scratch/claim/runs", "/team share/runs"])
def test_a_volume_is_taken(pod, store):
    assert detached.require_lasting(Path(store)) is None


def test_submit_inside_a_pod_refuses_the_default_store(pod):
    with pytest.raises(BadInput, match="pod's own disk"):
        submit_run("quickstart")


def test_the_head_refuses_its_own_disk_before_a_run_begins(pod, tmp_path, monkeypatch, capsys):
    class OnThisHead(detached.RayJob):
        def start(self, module, folder):
            detached.main(folder)

        def has_ended(self):
            return True

        def log(self):
            return capsys.readouterr().out

    monkeypatch.setattr(detached, "RayJob", OnThisHead)
    with pytest.raises(BadInput, match="pod's own disk"):
        submit_run("quickstart", store=tmp_path / "runs", address="http://127.0.0.1:1")
    assert not (tmp_path / "runs").exists()
