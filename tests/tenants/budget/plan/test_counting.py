from federation.model.quantity import written
from tenants.budget.plan.counting import pod_size


def container(sidecar=False, **requests):
    return {"resources": {"requests": requests}} | ({"restartPolicy": "Always"} if sidecar else {})


def test_an_init_container_runs_beside_the_sidecars_that_started_before_it():
    starting = [
        container(True, cpu="1", memory="1Gi"),
        container(cpu="4"),
        container(True, cpu="2"),
    ]
    size = written(pod_size({"initContainers": starting, "containers": [container(cpu="1")]}))
    assert (size["requests.cpu"], size["requests.memory"]) == ("5", "1Gi")
