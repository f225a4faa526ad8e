"""Rewrites a model's JSON Schema as the structural schema that Kubernetes demands."""

import inspect
from typing import Any

from pydantic import BaseModel

Schema = dict[str, Any]
_NOT_IN_KUBERNETES = ("title", "propertyNames", "$defs")


def structural_schema(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema(by_alias=True)
    return _convert(schema, schema.get("$defs", {}))


def without_defaults(schema: Schema) -> Schema:
    """For a status, which should hold only what the operator wrote."""
    result = {key: value for key, value in schema.items() if key != "default"}
    if "items" in result:
        result["items"] = without_defaults(result["items"])
    if "properties" in result:
        result["properties"] = {
            name: without_defaults(field) for name, field in result["properties"].items()
        }
    return result


def _convert(source: Schema, definitions: dict[str, Schema]) -> Schema:
    schema = _inline(source, definitions)
    for key in _NOT_IN_KUBERNETES:
        schema.pop(key, None)
    if schema.get("default", 0) in (None, [], {}):
        del schema["default"]
    if "description" in schema:
        schema["description"] = " ".join(inspect.cleandoc(schema["description"]).split())
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "exclusiveMinimum" in schema:
        schema |= {"minimum": schema["exclusiveMinimum"], "exclusiveMinimum": True}
    if schema.get("anyOf") == [{"type": "integer"}, {"type": "string"}]:
        del schema["anyOf"]
        schema["x-kubernetes-int-or-string"] = True
    if "items" in schema:
        schema["items"] = _convert(schema["items"], definitions)
    if "properties" in schema:
        schema.pop("additionalProperties", None)
        schema["properties"] = {
            name: _convert_field(field, name in schema.get("required", []), definitions)
            for name, field in schema["properties"].items()
        }
    elif schema.get("type") == "object":
        _convert_map(schema, definitions)
    return schema


def _inline(source: Schema, definitions: dict[str, Schema]) -> Schema:
    """Resolves `$ref`, and `X | None`, which Kubernetes spells as a field left out."""
    schema = dict(source)
    if {"type": "null"} in schema.get("anyOf", []):
        options = [option for option in schema.pop("anyOf") if option != {"type": "null"}]
        schema = (options[0] if len(options) == 1 else {"anyOf": options}) | schema
    if "$ref" in schema:
        schema = definitions[schema.pop("$ref").rsplit("/", 1)[1]] | schema
    return schema


def _convert_field(field: Schema, required: bool, definitions: dict[str, Schema]) -> Schema:
    schema = _convert(field, definitions)
    # Defaults inside an object apply only if the object itself is there.
    if "$ref" in field and "properties" in schema and not required and "required" not in schema:
        schema["default"] = {}
    return schema


def _convert_map(schema: Schema, definitions: dict[str, Schema]) -> None:
    values = schema.pop("additionalProperties", True)
    if patterned := schema.pop("patternProperties", None):
        (values,) = patterned.values()
    if values is True:
        schema["x-kubernetes-preserve-unknown-fields"] = True
    else:
        schema["additionalProperties"] = _convert(values, definitions)
