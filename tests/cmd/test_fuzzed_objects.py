"""Good objects with one part replaced at random are admitted or refused, and never crash."""

from contextlib import suppress
from pathlib import Path

import orjson
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from federation.api.intake import Target, admitted, check_objections, matched_to_url
from federation.api.patches import json_patched
from federation.errors import ApiError
from federation.runtime.cache import FixedViews
from tenantry.server.hub import KINDS
from tests.builders import cluster, tenant
from tests.strategies import JSON

MODELS = {each.kind.name: each for each in KINDS}
VIEWS = FixedViews([tenant("search"), cluster("eu")])
EXAMPLES = [
    document
    for path in sorted([*Path("manifests").glob("*.yaml"), *Path("manifests/examples").iterdir()])
    for document in yaml.safe_load_all(path.read_text())
    if document["apiVersion"].startswith("tenantry.io/")
] + [cluster("us", gatewayCIDRs=["10.0.0.0/8"]).document()]


def pointers(value, prefix=""):
    steps = enumerate(value) if isinstance(value, list) else value.items()
    for step, item in steps:
        yield (pointer := f"{prefix}/{str(step).replace('/', '~1')}")
        yield from pointers(item, pointer) if isinstance(item, list | dict) else ()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda each: each["metadata"]["name"])
@settings(max_examples=300)
@given(data=st.data())
def test_what_is_admitted_can_be_stored_and_read_again(example, data):
    places, model = st.sampled_from([*pointers(example)]), MODELS[example["kind"]]
    verbs = st.sampled_from(["replace", "add", "remove", "copy"])
    operation = st.fixed_dictionaries({"op": verbs, "path": places, "from": places, "value": JSON})
    target = Target(model, example["metadata"].get("namespace", ""))
    with suppress(ApiError):
        proposed = matched_to_url(target, json_patched(example, [data.draw(operation)]))
        new = admitted(target, None, proposed, VIEWS)
        check_objections(None, new, VIEWS)
        assert model.from_document(orjson.loads(orjson.dumps(new.document()))) == new
