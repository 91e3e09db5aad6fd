"""Separate test hosts on one machine, and stock Ray on them. It needs root, `unshare`, `nsenter` and `ip`.

Each host has its own network, name, processes and /tmp/ray, on a bridge that has no route to anywhere else.
They share all other files. The program itself is the host h0, and everything ends when it does.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

OWN_IP = "10.77.0.254"
TCSWEEP = [sys.executable, str(Path(__file__).with_name("stand_in.py"))]
_UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
_INSIDE = "TCSWEEP_TEST_HOSTS"


def can_make_hosts():
    has_tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    return has_tools and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


def isolate(count):
    """Runs this program again, cut off from the machine. There it returns a scratch folder and the hosts."""
    if _INSIDE not in os.environ:
        with tempfile.TemporaryDirectory(prefix="hosts-") as folder:
            command = [*_UNSHARE, sys.executable, "-u", *sys.argv]
            if code := subprocess.call(command, env=_environment(folder)):
                for log in sorted([*Path(folder).glob("*.log"), *Path(folder).glob("*.out")]):
                    print(f"--- the end of {log.name}\n{log.read_text(errors='replace')[-2000:]}")
        sys.exit(code)
    folder = Path(os.environ[_INSIDE])
    # Without this file in its home, stock Ray asks the cloud metadata address which cloud it is on.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    names = [f"10.77.0.{number} h{number}\n" for number in range(1, count + 1)]
    (folder / "names").write_text("".join(["127.0.0.1 localhost\n", f"{OWN_IP} h0\n", *names]))
    Path("/tmp/ray").mkdir(exist_ok=True)
    _shell(f"""mount --bind {folder}/names /etc/hosts; mount -t tmpfs tmpfs /tmp/ray; hostname h0
        ip link set lo up; ip link add bridge up type bridge; ip address add {OWN_IP}/24 dev bridge""")
    os.chdir(folder)
    return folder, [Host(number, folder) for number in range(1, count + 1)]


def _environment(folder):
    foreign = ("RAY_", "AWS_", "CUDA_VISIBLE", "TMPDIR")
    kept = {
        k: v for k, v in os.environ.items() if not (k.lower().endswith("_proxy") or k.startswith(foreign))
    }
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    kept |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}
    return kept | {_INSIDE: folder, "HOME": folder, "PATH": path}


def _shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def until(condition, what, limit_s=240):
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {limit_s} s in vain for {what}"
        time.sleep(0.2)
    return value


class Host:
    def __init__(self, number, folder):
        self.name, self.ip, self._link = f"h{number}", f"10.77.0.{number}", f"v{number}"
        self.log = folder / f"{self.name}.log"
        reap_orphans = "while :; do sleep 999 & wait; done 2> /dev/null"
        boot = f"hostname {self.name}; mount -t tmpfs tmpfs /tmp/ray; echo; {reap_orphans}"
        starter = subprocess.Popen([*_UNSHARE, "bash", "-c", boot], stdout=subprocess.PIPE)
        starter.stdout.readline()
        (self._init,) = psutil.Process(starter.pid).children()
        _shell(f"""ip link add {self._link} type veth peer name eth0 netns {self._init.pid}
            ip link set {self._link} master bridge up""")
        self.run("sh", "-ec", f"ip link set lo up; ip address add {self.ip}/24 dev eth0; ip link set eth0 up")

    def start(self, *command, env=None, **options):
        enter = ["nsenter", f"--target={self._init.pid}", "--net", "--mount", "--uts", "--pid", "--wd=."]
        with self.log.open("ab") as log:
            options = {"stdout": log, "stderr": log, "text": True} | options
            return subprocess.Popen([*enter, *map(str, command)], env=os.environ | (env or {}), **options)

    def run(self, *command, code=0, env=None):
        """The command's stdout and stderr, once it has ended with that code."""
        process = self.start(*command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=400)
        assert process.returncode == code, (command, process.returncode, output, errors)
        return output, errors

    def processes(self, title=""):
        """Those whose command line holds the title."""
        found, space = [], Path(f"/proc/{self._init.pid}/ns/pid").readlink()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_here = Path(f"/proc/{process.pid}/ns/pid").readlink() == space and process != self._init
                if is_here and title in " ".join(process.cmdline()) and process.cmdline():
                    found.append(process)
        return found

    def kill(self, title=""):
        """Returns how many processes that was. Without a title it is a power cut."""
        victims = self.processes(title)
        for process in victims:
            with suppress(psutil.Error):
                process.kill()
        return len(victims)

    def connect(self, connected=True):
        _shell(f"ip link set {self._link} {'up' if connected else 'down'}")

    def start_head(self, *, job_server=False, missed_after_s=6):
        """A head with no GPU. Ray's own health checks take about 20 s to miss a node."""
        checks = {"period_ms": 1000, "timeout_ms": 1000 * missed_after_s // 3, "failure_threshold": 2}
        env = {f"RAY_health_check_{name}": str(value) for name, value in checks.items()}
        self.run("ray", "get-auth-token", "--generate")
        server = "--dashboard-host=0.0.0.0" if job_server else "--include-dashboard=false"
        started = self.start(
            "ray", "start", "--head", "--port=6379", "--num-gpus=0", server, *_SMALL, env=env
        )
        assert started.wait() == 0, self.log.read_text()

    def start_node(self, head, gpus):
        """Ray ends a node that it has given up on, so the node is started again, as a service would be."""
        start = ["ray", "start", f"--address={head.ip}:6379", f"--num-gpus={gpus}", "--block", *_SMALL]
        env = {"STAND_IN_NODE": f"{self.name}:Alpha"}
        self.start("sh", "-c", 'while :; do "$@"; done', "sh", *start, env=env)


_SMALL = ["--num-cpus=0", "--object-store-memory=80000000", "--disable-usage-stats"]


def write_spec(points):
    Path("spec.yaml").write_text(
        f"axes: {{instruction: mma, shape: m16n8k16, iterations: {{from: 1, to: {points}}}}}\n"
    )
