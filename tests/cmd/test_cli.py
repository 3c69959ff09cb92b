"""What all commands have in common."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tenantry import reference
from testbed.hub import TENANTRY

COMMANDS = dict(reference.commands())
PAGES = [*Path().glob("*.md"), *Path("docs").glob("*.md")]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_an_example_and_takes_the_usual_formats_if_any(name):
    assert re.search(f"Example: .*{name}", reference.description(COMMANDS[name]))
    for argument in COMMANDS[name].assemble_argument_collection():
        if "--output" in argument.names:
            assert {"-o", "table", "json", "yaml"} <= {*argument.names, *argument.get_choices()}


@pytest.mark.parametrize(
    "words",
    [
        ("cluster", "leave", ""),
        ("verify", "a", "--timeout", "soon"),
        ("verify", "a", "--member-kubeconfig", "it", "--context", "hub"),
        ("audit", "-n", "a", "--since", "then"),
        ("import", "--cluster", "a"),
    ],
    ids=" ".join,
)
def test_a_mistake_in_the_command_line_is_one_line_and_status_2(words):
    done = subprocess.run([*TENANTRY, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr[:7], done.stderr.count("\n")) == (2, "error: ", 1)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tenantry", "serve", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert (
        re.findall(r"\| +(aiohttp|cryptography|grpc|pydantic|yaml)$", imported, re.MULTILINE) == []
    )


def test_bash_completes_a_command_and_a_flag():
    script = subprocess.run(
        [*TENANTRY, "completion", "bash"], capture_output=True, text=True
    ).stdout

    def completed(*words):
        typed = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}"
        asking = f"{typed}; _tenantry; echo $COMPREPLY"
        return subprocess.run(
            ["bash"], input=f"{script}\n{asking}", capture_output=True, text=True
        ).stdout

    assert completed("tenantry", "isol") == "isolation\n"
    assert completed("tenantry", "cluster", "join", "--take") == "--takeover\n"


def test_the_reference_pages_are_current():
    for name, text in reference.pages().items():
        assert Path("docs", name).read_text() == text, "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_every_link_in_the_docs_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings
            ]
