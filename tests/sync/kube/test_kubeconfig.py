import os

import pytest
import yaml

from federation.errors import TenantryError
from sync.kube.kubeconfig import read_kubeconfig


def config(path, name, user, current=True):
    document = {
        "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1/{name}"}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name if current else "",
    }
    path.write_text(yaml.safe_dump(document))
    return path


async def test_the_first_file_in_kubeconfig_wins(tmp_path, monkeypatch):
    files = [config(tmp_path / name, name, {"token": name}) for name in ("first", "second")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "missing", *files])))

    assert (await read_kubeconfig(None)).server.endswith("/first")
    assert (await read_kubeconfig(None, "second")).headers == (("Authorization", "Bearer second"),)


async def test_a_token_file_is_found_beside_the_kubeconfig(tmp_path):
    (tmp_path / "token").write_text("from-file\n")
    user = {"tokenFile": "token", "as": "ada", "as-groups": ["a", "b"]}
    connection = await read_kubeconfig(config(tmp_path / "config", "c", user))
    assert connection.headers == (
        ("Authorization", "Bearer from-file"),
        ("Impersonate-User", "ada"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "there is no kubeconfig"),
        ("", "no current context"),
        ("just text", "is not a kubeconfig"),
        ("token: s3cret: x", "cannot use the kubeconfig"),
        ("current-context: gone", 'no context "gone"'),
    ],
)
async def test_an_unusable_kubeconfig_is_explained_without_being_quoted(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "config").write_text(content)
    with pytest.raises(TenantryError, match=cause) as error:
        await read_kubeconfig(tmp_path / "config")
    assert "s3cret" not in str(error.value)


async def test_a_plugin_is_told_of_the_cluster_and_can_talk_to_the_user(tmp_path, capfd):
    script = """echo "$KUBERNETES_EXEC_INFO" >&2; printf '{"status": {"token": "%s"}}' $WORD"""
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", script],
        "env": [{"name": "WORD", "value": "minted"}],
        "provideClusterInfo": True,
    }
    connection = await read_kubeconfig(config(tmp_path / "config", "c", {"exec": plugin}))
    assert connection.headers == (("Authorization", "Bearer minted"),)
    assert '"cluster":{"server":"https://127.0.0.1/c"}' in capfd.readouterr().err


async def test_a_missing_plugin_gives_its_install_hint(tmp_path):
    plugin = {"apiVersion": "v1", "command": "./absent", "installHint": "Ask the platform team."}
    with pytest.raises(TenantryError, match=r"is not installed\. Ask the platform team"):
        await read_kubeconfig(config(tmp_path / "config", "c", {"exec": plugin}))
