"""OpenAPI descriptions of the bodies that routes read by themselves."""

from typing import Any

from pydantic import BaseModel


def body_schema(model: type[BaseModel], *, or_binary: bool = False) -> dict[str, Any]:
    content = {"application/json": {"schema": inline_schema(model)}}
    if or_binary:
        content["application/octet-stream"] = {"schema": {"type": "string", "format": "binary"}}
    return {"requestBody": {"required": True, "content": content}}


def inline_schema(model: type[BaseModel]) -> Any:
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inlined(node: Any) -> Any:
        # A reference would be resolved against the whole document, which lacks these models.
        if isinstance(node, list):
            return [inlined(item) for item in node]
        if not isinstance(node, dict):
            return node
        target = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else {}
        return {key: inlined(value) for key, value in (target | node).items() if key != "$ref"}

    return inlined(schema)
