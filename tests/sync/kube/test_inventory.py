from sync.kube import inventory


def summary(peers):
    return [
        (peer.cidr or peer.pod_selector.match_labels, [p.port for p in peer.ports])
        for peer in peers
    ]


def service(name, ports, **spec):
    return {"metadata": {"name": name}, "spec": {"ports": ports, **spec}}


def test_dns_is_found_whatever_its_name_and_port():
    dns = [{"port": 53, "targetPort": 1053, "protocol": "UDP"}]
    services = [
        service("coredns", dns, selector={"app": "dns"}, clusterIPs=["10.0.0.10", "fd00::a"]),
        service("metrics", [{"port": 443}], selector={"app": "other"}, clusterIPs=["10.0.0.11"]),
    ]
    assert summary(inventory.dns_peers(services)) == [
        ({"app": "dns"}, [1053]),
        ("10.0.0.10/32", [53, 53]),
        ("169.254.20.10/32", [53, 53]),
        ("fd00::a/128", [53, 53]),
    ]


def test_before_dns_is_installed_its_usual_place_is_open():
    assert summary(inventory.dns_peers([]))[0] == ({"k8s-app": "kube-dns"}, [53, 53])


def test_the_api_server_is_open_before_and_after_address_translation():
    kubernetes = service("kubernetes", [{"port": 443}], clusterIPs=["10.0.0.1"])
    behind = {
        "metadata": {"name": "kubernetes"},
        "endpoints": [{"addresses": ["192.0.2.7"]}],
        "ports": [{"port": 6443}],
    }
    peers = inventory.api_server_peers(kubernetes, [behind], "https://198.51.100.1")
    assert summary(peers) == [("10.0.0.1/32", [443]), ("192.0.2.7/32", [6443])]
