from tenants.importing.capsule import propose


def proposed(**spec):
    tenant = {"metadata": {"name": "oil"}, "spec": spec, "status": {"namespaces": ["a", "b"]}}
    proposal = propose(tenant, "eu")
    return proposal.document["spec"], "\n".join(proposal.notes)


def test_owners_and_bindings_become_members_of_the_same_strength():
    spec, notes = proposed(
        owners=[
            {"kind": "User", "name": "ada"},
            {
                "kind": "ServiceAccount",
                "name": "system:serviceaccount:ci:bot",
                "clusterRoles": ["edit"],
            },
        ],
        additionalRoleBindings=[
            {
                "clusterRoleName": "view",
                "subjects": [{"kind": "Group", "name": "system:authenticated"}],
            },
            {"clusterRoleName": "argo", "subjects": [{"kind": "Group", "name": "devs"}]},
        ],
    )
    assert spec["members"] == [
        {"kind": "User", "name": "ada", "role": "owner"},
        {"kind": "ServiceAccount", "name": "bot", "namespace": "ci", "role": "editor"},
    ]
    assert ("system:authenticated" in notes, "has the role argo" in notes) == (True, True)


def test_a_quota_for_each_namespace_is_multiplied_and_one_for_the_tenant_is_not():
    items = [{"hard": {"cpu": "2", "pods": "10"}}, {"hard": {"pods": "4"}}]
    budgets = [
        proposed(resourceQuotas={"scope": it, "items": items})[0]["quota"]["hard"]
        for it in ("Tenant", "Namespace")
    ]
    assert budgets == [{"requests.cpu": "2", "pods": "4"}, {"requests.cpu": "4", "pods": "8"}]


def test_what_cannot_be_carried_over_is_named_and_never_made_stricter():
    spec, notes = proposed(
        storageClasses={"allowed": ["fast"], "allowedRegex": "^slow-"},
        priorityClasses={"allowed": ["high"]},
        containerRegistries={"allowed": ["not a registry"]},
        ingressOptions={
            "hostnameCollisionScope": "Disabled",
            "allowedHostnames": {"allowed": ["a.b"]},
        },
        preventDeletion=False,
    )
    assert spec["isolation"] == {"priorityClasses": ["high"], "nodePorts": True}
    for named in ("storageClasses.allowedRegex", "registries is left out", "allowedHostnames"):
        assert named in notes
    assert not any(each in notes for each in ("preventDeletion", "hostnameCollisionScope"))
