"""The dashboard, in a headless Chromium against a live hub."""

import shutil
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import orjson
import psutil
import pytest
import urllib3
from playwright.sync_api import expect, sync_playwright

from e2e.harness import Kubectl, deploy, manifest, person, signed_in, unique
from e2e.isolations import PAUSE, Governed
from e2e.issuer import Issuer
from e2e.policies import create, pod
from e2e.real import unless
from e2e.workloads import Applied, app
from federation.kinds.access_token import AccessToken
from tenants.kinds.tenant import Tenant
from testbed.hub import TENANTRY, Hub
from testbed.samples import policy
from testbed.waiting import wait_for

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    unless(not program and "the dashboard's tests need Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def page(browser):
    """No test passes over a script's error, or anything that the content security policy stops."""
    with browser.new_context(ignore_https_errors=True) as context:
        opened, errors = context.new_page(), []
        opened.on("pageerror", lambda error: errors.append(error.stack))
        opened.on("console", lambda it: "Content Security" in it.text and errors.append(it.text))
        yield opened
    assert errors == []


def sign_in(page, api, where=""):
    page.goto(f"{api.server}/dashboard/#/{where}")
    page.get_by_label("Token").fill(api.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("navigation")).to_be_visible()


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def test_what_kubectl_changes_appears_without_a_reload(page, fleet):
    kubectl, name = Kubectl(fleet.hub.kubeconfig), unique("live")
    sign_in(page, fleet.hub.api)
    page.evaluate("window.isTheSamePage = true")
    page.keyboard.press("/")
    page.keyboard.type(name)

    kubectl("apply", "-f-", stdin=manifest(name, clusters={"names": ["eu"]}))
    expect(row(page, name).get_by_title("eu: in sync")).to_have_class("cell good")
    expect(row(page, name).get_by_title("us: not placed here")).to_be_visible()
    kubectl("delete", "tenant", name)

    expect(row(page, name)).to_have_count(0)
    expect(page.get_by_role("searchbox")).to_be_focused()
    assert page.evaluate("window.isTheSamePage")


def test_a_tenant_user_sees_only_their_tenant_and_only_while_they_may(page, fleet):
    user = unique("user")
    mine, theirs = fleet.synced(members=[person(user, "viewer")]), fleet.synced()
    api = signed_in(fleet.hub, user)
    sign_in(page, api)

    expect(page.locator("tbody a")).to_have_text([mine])
    expect(page.locator("nav a")).to_have_text(["Fleet", "Policy violations", "Isolations"])
    page.goto(f"{api.server}/dashboard/#/tenants/{theirs}")
    expect(page.get_by_role("alert").first).to_contain_text("may not list")

    page.get_by_role("link", name="Fleet").click()
    fleet.hub.api.delete(AccessToken.kind.path(api.token.split("_")[1]))
    expect(page.get_by_role("alert")).to_contain_text("You are not signed in")


def test_markup_in_a_name_or_a_message_stays_text(page, fleet, policies, eu):
    name = fleet.synced(members=[person(MARKUP)], clusters={"names": ["eu"]})
    create(eu, name, pod())
    rule = policy(unique("rule"), "false", tenants={"names": [name]})
    rule["spec"]["policy"]["validations"][0]["message"] = MARKUP
    policies.apply(rule)
    signed_in(fleet.hub, MARKUP, "tenantry:admins").merge(
        Tenant.kind.path(name), {"spec": {"adopt": True}}
    )
    sign_in(page, fleet.hub.api)

    for where in (f"tenants/{name}", "violations", "audit"):
        page.goto(f"{fleet.hub.api.server}/dashboard/#/{where}")
        expect(page.get_by_role("main")).to_contain_text(MARKUP)
        expect(page.locator("main img, main b")).to_have_count(0)
    assert "TrustedHTML" in page.evaluate(
        "try { document.body.innerHTML = 'x' } catch (it) { it.message }"
    )


def test_a_tenants_page_has_its_budget_its_history_and_why_a_workload_is_there(page, fleet):
    name = fleet.synced(quota={"hard": {"pods": 9}})
    web = Applied(fleet, name, app(2), placement={"clusters": {"names": ["eu"]}})
    sign_in(page, fleet.hub.api, f"tenants/{name}")

    expect(row(page, "Whole budget")).to_contain_text("2 of 9")
    page.get_by_label("Period").select_option("7 days")
    expect(page.get_by_role("img", name="in 7 days").locator("rect:not(.gap)")).to_have_count(3)
    page.get_by_role("button", name=f"Why {web.name}").click()
    expect(page.get_by_role("dialog").get_by_role("row").filter(has_text="refused")).to_have_count(
        2
    )

    page.keyboard.press("Escape")
    page.get_by_role("link", name="eu", exact=True).click()
    expect(row(page, name)).to_contain_text("in sync")


def test_the_editor_submits_only_what_a_dry_run_has_shown(page, fleet):
    fleet.tenants.append(name := unique("edited"))
    sign_in(page, fleet.hub.api, "editor")
    text, submit = page.get_by_label("YAML"), page.get_by_role("button", name="Submit")
    good = text.input_value().replace("example", name)

    def tried(source):
        text.fill(source)
        expect(submit).to_be_disabled()
        text.press("Control+Enter")
        return expect(page.get_by_role("region", name="Result"))

    tried(good.replace("pods: 40", "pods: 4GB")).to_contain_text('hard.pods: "4GB" is not')
    tried(good).to_contain_text("would be created")
    assert fleet.hub.api.find(Tenant.kind.path(name)) is None
    submit.click()
    fleet.await_tenant(name, "Synced")

    tried(good.replace("pods: 40", "pods: 50")).to_contain_text("would be changed")
    expect(page.locator(".diff .good, .diff .bad")).to_have_text(['- pods: "40"', '+ pods: "50"'])
    submit.click()
    wait_for("the change", lambda: fleet.status(name)["quota"]["hard"]["pods"] == "50")

    tried(good).to_contain_text("would be changed")
    fleet.edit(name, adopt=True)
    submit.click()
    expect(page.get_by_role("alert")).to_contain_text("changed it since the dry run")

    page.reload()
    expect(text).to_have_value(good)
    text.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("changed it since it was loaded")
    page.get_by_label("Template").select_option("TenantClass")
    page.get_by_role("dialog").get_by_role("button", name="Cancel").click()
    tried(orjson.dumps(manifest(name)).decode()).to_contain_text("since it was loaded")
    page.get_by_role("button", name="Start over").click()
    page.get_by_role("dialog").get_by_role("button", name="Discard").click()
    tried(good).to_contain_text("It exists already")


def test_a_long_list_has_pages_and_a_hub_without_etcd_is_not_taken_for_live(
    page, programs, tmp_path
):
    with Hub(tmp_path / "hub") as hub:
        for number in range(60):
            hub.api.create(Tenant.kind.path(), manifest(f"team-{number}"))
        sign_in(page, hub.api)
        (turner := page.get_by_role("button", name="Next")).press("Enter")
        expect(page.get_by_text("60 of 60")).to_be_visible()
        expect(turner).to_be_focused()

        page.get_by_role("link", name="team-59").hover()
        page.mouse.down()
        hub.api.create(Tenant.kind.path(), manifest("zulu"))
        page.wait_for_timeout(500)
        page.mouse.up()
        expect(page.get_by_role("heading", name="team-59")).to_be_visible()

        [etcd] = psutil.Process(hub.process.pid).children()
        etcd.suspend()
        try:
            expect(page.get_by_text("may be out of date")).to_be_visible()
        finally:
            etcd.resume()


@pytest.mark.own_members
def test_an_isolation_is_released_after_asking(page, fleet):
    team = Governed(fleet)
    deploy(team.eu, team.name, 1)
    [name] = team.ready_pods(1)
    task = team.task_of(team.breach(team.policy(PAUSE, retryFor="5m"), pod=name))
    sign_in(page, fleet.hub.api, "isolations")

    expect(row(page, name)).to_contain_text("has no node agent")
    row(page, name).get_by_role("button").click()
    page.get_by_role("dialog").get_by_role("button", name="Release").click()

    team.until(task, "Released", "a person released it")
    expect(row(page, name)).to_contain_text("Released")


def test_the_command_opens_it_signed_in_by_a_link_that_works_once(page, hub):
    command = [*TENANTRY, "dashboard", "--no-browser", "--kubeconfig", hub.kubeconfig]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as relay:
        try:
            link = relay.stdout.readline().strip()
            page.goto(link)
            expect(page.get_by_text("Signed in as admin")).to_be_visible()
            hub.api.create(Tenant.kind.path(), manifest(name := unique()))
            expect(row(page, name)).to_be_visible()

            origin, ticket = link.split("/dashboard/#ticket=")
            bearer = {"Authorization": f"Bearer {ticket}"}
            assert urllib3.request("POST", f"{origin}/ticket", headers=bearer).status == 401
            for prefix in ("", "/", "//", "/dashboard/..", "/dashboard/%2e%2e", "/%2f"):
                for path in (Tenant.kind.path(), "/backup"):
                    with closing(HTTPConnection(origin.removeprefix("http://"))) as connection:
                        connection.request("GET", prefix + path, headers=bearer)
                        assert connection.getresponse().status == 401, prefix + path
            assert hub.api.token not in page.evaluate(
                "JSON.stringify([localStorage, sessionStorage])"
            )
        finally:
            relay.terminate()
        assert (relay.stderr.read(), relay.wait()) == ("", 0)


def test_it_signs_in_through_the_issuer_and_comes_back_to_the_same_page(page, programs, tmp_path):
    with Issuer(tmp_path) as issuer:
        flags = [f"--oidc-issuer={issuer.url}", f"--oidc-ca={issuer.ca}", "--oidc-audience=hub"]
        with Hub(tmp_path / "hub", *flags, "--oidc-user-claim=email") as hub:
            hub.api.create(Tenant.kind.path(), manifest("mine", members=[person("a@example.com")]))
            page.goto(f"{hub.api.server}/dashboard/?state=forged&code=any")
            expect(page.get_by_role("alert")).to_contain_text("did not ask for that sign-in")

            page.goto(f"{hub.api.server}/dashboard/#/tenants/mine")
            page.get_by_role("button", name="your organisation").click()

            expect(page.get_by_text("Signed in as a@example.com")).to_be_visible()
            assert page.url.endswith("/dashboard/#/tenants/mine")
