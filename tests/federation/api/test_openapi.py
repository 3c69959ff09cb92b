from pathlib import Path

from federation.api.openapi import openapi_document
from tenantry.server.hub import KINDS

PUBLISHED = Path(__file__).with_name("published_schemas.txt").read_text().split()


def test_every_schema_that_a_release_has_published_keeps_its_name():
    models = [model for model in KINDS if model.kind.group == "tenantry.io"]
    assert set(PUBLISHED) - set(openapi_document(models)["components"]["schemas"]) == set()
