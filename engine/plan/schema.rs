//! A JSON Schema for TOML plans, made from the grammar. It guides an editor; only `check` validates fully.

use serde_json::{Map, Value, json};

use super::grammar::{self, Key, Shape, Table};
use crate::base::model::{ProbeSpec, Registry};

/// It also knows each registered probe's name, parameters and metrics.
pub fn schema(registry: &Registry) -> Value {
    let mut schema = table(&grammar::FILE);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("echolock plan");
    schema["definitions"] = json!({
        "value": { "type": ["string", "number", "boolean"] },
        "values": { "type": ["string", "number", "boolean", "array"] },
    });
    if registry.iter().next().is_some() {
        let probe = &mut schema["properties"]["probe"]["anyOf"][0]["items"];
        probe["properties"]["name"]["examples"] = registry.names().collect();
        probe["allOf"] = registry.iter().map(of_probe).collect();
    }
    schema
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{name}") })
}

/// Each name in both of its spellings.
fn properties<'a>(all: impl Iterator<Item = (&'a str, Value)>) -> Map<String, Value> {
    all.flat_map(|(name, schema)| [(name.replace('_', "-"), schema.clone()), (name.replace('-', "_"), schema)])
        .collect()
}

fn table(table: &Table) -> Value {
    let others = if table.open { reference("value") } else { json!(false) };
    let mut schema = json!({ "type": "object", "properties": properties(table.keys().map(|own| (own.name, key(own)))), "additionalProperties": others });
    if !table.required.is_empty() {
        schema["required"] = json!(table.required);
    }
    schema
}

fn key(key: &Key) -> Value {
    let mut schema = match key.shape {
        Shape::One => json!({ "type": ["string", "number"] }),
        // Any letter case is read, and so is a variable.
        Shape::Choice(choices) => json!({ "anyOf": [{ "enum": choices }, { "type": "string", "pattern": "[A-Z$]" }] }),
        Shape::List => json!({ "type": ["array", "string", "number"], "items": reference("value") }),
        Shape::Flag => json!({ "type": ["boolean", "string"] }),
        Shape::Map { lists } => {
            json!({ "type": "object", "additionalProperties": reference(if lists { "values" } else { "value" }) })
        }
        Shape::Table(inner) if inner.positional.is_empty() => table(inner),
        Shape::Table(inner) => json!({ "anyOf": [table(inner), { "type": ["string", "number"] }] }),
        Shape::Tables(inner) => {
            let single = json!({ "type": "object", "required": inner.required });
            json!({ "anyOf": [{ "type": "array", "items": table(inner) }, single] })
        }
    };
    schema["description"] = json!(key.help);
    schema
}

fn of_probe(spec: &ProbeSpec) -> Value {
    let params = spec.params.iter().map(|param| (param.name, json!({ "description": param.help })));
    let gib = spec.param("size").map(|_| ("gib", json!({ "description": "size, as a number of GiB" })));
    let metrics: Vec<_> = spec.metrics.iter().map(|metric| &metric.name).collect();
    let limit = json!({ "items": { "properties": { "metric": { "examples": metrics } } } });
    let params = json!({ "properties": properties(params.chain(gib)), "additionalProperties": false });
    json!({
        "if": { "properties": { "name": { "const": spec.name } } },
        "then": { "properties": { "params": params, "declared": limit, "expect": limit } },
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_schema_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/plan.schema.json");
        let current = super::schema(&Default::default());
        if std::env::var_os("ECHOLOCK_UPDATE").is_some() {
            std::fs::write(path, format!("{current:#}\n")).unwrap();
        }
        let committed: serde_json::Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        assert!(committed == current, "run this test with ECHOLOCK_UPDATE=1");
    }
}
