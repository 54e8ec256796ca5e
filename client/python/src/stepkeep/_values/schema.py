"""The JSON Schema that a person's answer must fit, in the dialect that the sidecar checks."""

from typing import Any

# A pattern is left out, since Python's regular expressions are not Go's.
_FACTS = {
    *("type", "enum", "const", "required", "description", "minLength", "maxLength", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}


def inlined(schema: Any, definitions: dict[str, Any], within: tuple[str, ...] = ()) -> Any:
    """Returns a schema with no references. Where a type recurs, it allows anything."""
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return {} if name in within else inlined(definitions.get(name, {}), definitions, (*within, name))
    plain = {keyword: fact for keyword, fact in schema.items() if keyword in _FACTS}
    if "properties" in schema:
        plain["properties"] = {key: inlined(part, definitions, within) for key, part in schema["properties"].items()}
        plain["additionalProperties"] = False  # a field that the type lacks would be lost
    for keyword in schema.keys() & {"items", "additionalProperties"}:
        plain[keyword] = inlined(schema[keyword], definitions, within)
    for keyword in schema.keys() & {"anyOf", "oneOf", "prefixItems"}:
        plain[keyword.replace("oneOf", "anyOf")] = [inlined(part, definitions, within) for part in schema[keyword]]
    return plain
