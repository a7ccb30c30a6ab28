"""The manifests, given to a real API server and the real operator."""

import json
import re
import signal
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
import yaml

from tests.services.jobs import DEPLOY, environment, fetch, http_status, put
from tests.services.kubernetes import kubernetes
from tests.services.processes import free_ports, running, tails, wait_for
from tests.support.helpers import curve, hide, mean_filled

MANIFESTS = DEPLOY / "kubernetes"
RETRY = MANIFESTS / "retry.sh"
NAMES = ["filler", "filler-job"]  # of the DaskCluster and the DaskJob


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kubernetes(tmp_path_factory.mktemp("kubernetes")) as cluster:
        for name in ("namespace", "cluster", "job"):
            cluster.must("apply", "--validate=strict", "-f", MANIFESTS / f"{name}.yaml")
        yield cluster


def pods(cluster, name, component):
    """The pods that the operator asked for, each with its `metadata` and `spec`."""
    selector = f"dask.org/cluster-name={name},dask.org/component={component}"
    if component == "job-runner":
        return cluster.get("pods", selector, 1)
    deployments = cluster.get("deployments", selector, 4 if component == "worker" else 1)
    return [deployment["spec"]["template"] for deployment in deployments]


def admit(cluster, spec):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
    words = ("create", "--namespace=filler", "--dry-run=server", "--filename=-")
    return cluster.kubectl(*words, stdin=json.dumps(pod))


@pytest.mark.parametrize("manifest", ["cluster", "job"])
@pytest.mark.parametrize(
    ("good", "bad"), [("tolerations:", "toleration:"), ("replicas: 4", "replicas: four")]
)
def test_the_operators_schemas_would_refuse_a_mistake(cluster, manifest, good, bad):
    text = (MANIFESTS / f"{manifest}.yaml").read_text().replace(good, bad)
    result = cluster.kubectl("apply", "--validate=strict", "--dry-run=server", "-f-", stdin=text)
    assert result.returncode != 0
    assert bad.split(":")[0] in result.stderr


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("component", ["scheduler", "worker"])
def test_pods_pass_the_restricted_standard_which_refuses_root(cluster, name, component):
    spec = pods(cluster, name, component)[0]["spec"]
    assert admit(cluster, spec).stderr == ""
    spec["securityContext"]["runAsNonRoot"] = False
    assert "violates PodSecurity" in admit(cluster, spec).stderr


def test_the_image_ends_as_a_user_that_kubernetes_can_tell_from_root():
    users = re.findall(r"^USER (\S+)$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    assert int(users[-1].split(":")[0]) > 0


@pytest.mark.parametrize("name", NAMES)
def test_each_worker_has_one_gpu(cluster, name):
    for pod in pods(cluster, name, "worker"):
        (container,) = pod["spec"]["containers"]
        assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"


@pytest.mark.parametrize("name", NAMES)
def test_the_service_leads_to_the_scheduler_from_inside_only(cluster, name):
    (service,) = cluster.get("services", f"dask.org/cluster-name={name}", 1)
    (scheduler,) = pods(cluster, name, "scheduler")
    spec, ports = service["spec"], scheduler["spec"]["containers"][0]["ports"]
    assert spec["type"] == "ClusterIP"
    assert "externalIPs" not in spec
    assert not [port for port in ports if "hostPort" in port]
    assert spec["selector"].items() <= scheduler["metadata"]["labels"].items()
    assert {port["targetPort"] for port in spec["ports"]} == {port["name"] for port in ports}


def test_the_jobs_commands_fill_a_store_as_plain_processes(cluster, s3, tmp_path):
    gappy, (port, dashboard) = hide(curve()), free_ports(2)
    source, target = put(s3, "kubernetes/in.zarr", gappy), s3.url("kubernetes/out.zarr")
    example = yaml.safe_load((MANIFESTS / "job.yaml").read_text())["spec"]["job"]["spec"]
    stand_ins = dict(zip(example["containers"][0]["args"], (source, target), strict=False)) | {
        "tcp://filler-job-scheduler.filler.svc.cluster.local:8786": f"tcp://127.0.0.1:{port}",
        "retry": RETRY,
    }
    with ExitStack() as stack:

        def start(component, *more):
            (container,) = pods(cluster, "filler-job", component)[0]["spec"]["containers"]
            env = {
                e["name"]: stand_ins.get(e["value"], e["value"]) for e in container.get("env", [])
            }
            assert env.get("DASK_SCHEDULER_ADDRESS", "tcp://127.").startswith("tcp://127.")
            words = [
                stand_ins.get(word) or re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], word)
                for word in container["command"] + container.get("args", [])
            ]
            # Every process is led to the test's server, and only those with the secret get in.
            keys = {} if "envFrom" in container else {"AWS_SECRET_ACCESS_KEY": "none"}
            env, log = environment(env, s3.environ, keys), tmp_path / component
            process = stack.enter_context(running([*words, *more], log, env=env, cwd=tmp_path))
            return process, container

        job, _ = start("job-runner", "--device=cpu", "--method=mean")  # before its scheduler
        start("worker", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0")
        listen = "--host=127.0.0.1", f"--port={port}", f"--dashboard-address=127.0.0.1:{dashboard}"
        _, scheduler = start("scheduler", *listen)
        assert job.wait(180) == 0, tails(*tmp_path.iterdir())
        assert http_status(dashboard, scheduler["readinessProbe"]["httpGet"]["path"]) == 200
    np.testing.assert_array_equal(fetch(s3, target), mean_filled(gappy))


@pytest.mark.parametrize(
    ("statuses", "runs", "status"),
    [("0", 1, 0), ("2", 1, 2), ("1 137 0", 3, 0), ("1 2", 2, 2), ("1 1 1 1 1 0", 5, 1)],
)
def test_retry_runs_again_unless_the_input_is_at_fault(tmp_path, statuses, runs, status):
    script = f"echo >>runs; set -- {statuses}; shift $(($(wc -l <runs) - 1)); exit $1"
    env = environment({"RETRY_SECONDS": "0"})
    assert subprocess.call([RETRY, "sh", "-c", script], cwd=tmp_path, env=env) == status
    assert (tmp_path / "runs").read_text().count("\n") == runs


def test_retry_passes_on_sigterm_and_waits(tmp_path):
    script = "trap 'sleep 0.3; echo stopped; exit 143' TERM; echo up; while :; do sleep 0.1; done"
    log = tmp_path / "log"
    with running([RETRY, "sh", "-c", script], log) as retry:
        wait_for(log.read_text, "the command")
        retry.send_signal(signal.SIGTERM)
        assert retry.wait(30) == 143
        assert log.read_text() == "up\nstopped\n"
