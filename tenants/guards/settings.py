"""Encodes a tenant's isolation settings as annotations on its namespaces.

The admission policies in a member cluster (the guards) read them from there, so that one set of
policies can serve every tenant.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from tenants.kinds.isolation import Isolation

ANY = "*"

Setting = Literal[
    "access-modes",
    "always-pull-images",
    "budgeted",
    "csi-drivers",
    "dedicated-pool",
    "extended-resources",
    "external-ips",
    "long-lived-tokens",
    "namespaces",
    "node-pool",
    "node-ports",
    "priority-classes",
    "registries",
    "runtime-classes",
    "storage-classes",
    "volume-attributes-classes",
]

_MAX_LISTED_NAMESPACES = 100


def key(setting: Setting) -> str:
    return f"tenantry.io/{setting}"


def format_node_pool(labels: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in sorted(labels.items()))


def annotations(
    isolation: Isolation,
    platform_registries: Sequence[str],
    namespaces: Sequence[str],
    *,
    budgeted: bool,
) -> dict[str, str]:
    """Every setting is written, even a default, so that a laxer value set by hand counts as drift.

    Lists are joined with commas, which none of their items can contain.
    """
    pool, registries = isolation.node_pool, isolation.registries
    # Each namespace lists all the others, so the total size grows with the square.
    listed_namespaces = sorted(namespaces) if len(namespaces) <= _MAX_LISTED_NAMESPACES else []
    settings: dict[Setting, str] = {
        "access-modes": _joined(isolation.access_modes),
        "always-pull-images": _flag(isolation.always_pull_images),
        "budgeted": _flag(budgeted),
        "csi-drivers": _joined(isolation.csi_drivers or []),
        "dedicated-pool": _flag(pool and pool.dedicated),
        "external-ips": _flag(isolation.external_ips),
        "long-lived-tokens": _flag(isolation.long_lived_tokens),
        "namespaces": _joined(listed_namespaces),
        "node-pool": format_node_pool(pool.labels) if pool else "",
        "node-ports": _flag(isolation.node_ports),
        "priority-classes": _joined(isolation.priority_classes),
        "registries": _joined(None if registries is None else [*registries, *platform_registries]),
        "runtime-classes": _joined(isolation.runtime_classes),
        "storage-classes": _joined(isolation.storage_classes),
        "volume-attributes-classes": _joined(isolation.volume_attributes_classes or []),
    }
    return {key(setting): value for setting, value in settings.items()}


def extended_resources(allowed: Collection[str] | None) -> dict[str, str]:
    """The annotation for the extended resources, such as GPUs, that pods may request.

    None allows any. This is the only setting that can differ between a tenant's namespaces.
    """
    return {key("extended-resources"): _joined(None if allowed is None else sorted(allowed))}


def _joined(items: Sequence[str] | None) -> str:
    return ANY if items is None else ",".join(items)


def _flag(value: object) -> str:
    return "true" if value else "false"
