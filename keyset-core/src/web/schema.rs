//! The JSON schemas of what is sent and received. `schemars` and `utoipa` both serve these.

use serde_json::{Value, json};

use crate::order::columns::DynColumns;

/// How names of several words are written.
#[derive(Clone, Copy)]
pub(super) enum Case {
    Snake,
    Camel,
}

pub(super) fn cursor() -> Value {
    json!({ "type": "string", "description": "An opaque token. Send it back as `cursor`." })
}

/// That of a page whose items have the schema `item`.
pub(super) fn page(item: &Value, case: Case) -> Value {
    let [total_is_capped, pages_ahead] = match case {
        Case::Snake => ["total_is_capped", "pages_ahead"],
        Case::Camel => ["totalIsCapped", "pagesAhead"],
    };
    let mut cursor = cursor();
    cursor["type"] = json!(["string", "null"]);
    json!({
        "type": "object",
        "required": ["items", "next", "previous"],
        "properties": {
            "items": { "type": "array", "items": item },
            "next": cursor,
            "previous": cursor,
            "total": { "type": "integer", "minimum": 0, "description": "The number of rows on all pages." },
            total_is_capped: { "type": "boolean", "description": "There are more rows than `total`." },
            "offset": { "type": "integer", "minimum": 0, "description": "The number of rows before this page." },
            pages_ahead: { "type": "integer", "minimum": 0, "description": "How many pages follow." },
        },
    })
}

pub(super) fn request() -> Value {
    json!({
        "type": "object",
        "properties": {
            "cursor": { "type": "string", "description": "A page's `next` or `previous`." },
            "limit": { "type": "integer", "minimum": 1, "description": "The page size." },
            "skip_pages": { "type": "integer", "minimum": 0, "description": "How many pages to pass over." },
            "last": { "type": "boolean", "description": "Start from the last page, if there is no cursor." },
        },
    })
}

/// The schema of a sort enum.
#[must_use]
pub fn sort_schema(variants: &[impl ToString]) -> Value {
    let names: Vec<_> = variants.iter().map(ToString::to_string).collect();
    json!({ "type": "string", "enum": names })
}

/// The schema of a choice of columns.
#[must_use]
pub fn columns_schema(columns: &DynColumns) -> Value {
    let escaped = |name: &str| {
        let needs_escape = |character| r"\^$.|?*+()[]{}".contains(character);
        name.chars()
            .flat_map(|character| needs_escape(character).then_some('\\').into_iter().chain([character]))
            .collect()
    };
    let column = format!("-?({})", columns.names().map(escaped).collect::<Vec<String>>().join("|"));
    let pattern = format!("^{column}(,{column}){{0,{}}}$", columns.max_columns() - 1);
    json!({ "type": "string", "pattern": pattern, "description": format!("Sorts by {}.", columns.rule()) })
}
