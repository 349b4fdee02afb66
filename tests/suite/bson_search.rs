//! Structural searches of commands, replies and query plans.

use mongodb::bson::{Bson, Document};

/// `document` and every document nested in it, at any depth and through arrays.
pub fn list_documents(document: &Document) -> Vec<&Document> {
    let mut documents = vec![document];
    for value in list_values(document) {
        documents.extend(value.as_document());
    }
    documents
}

/// Every field value and array element of `document`, at any depth.
pub fn list_values(document: &Document) -> Vec<&Bson> {
    let mut pending: Vec<_> = document.values().collect();
    let mut values = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Bson::Document(fields) => pending.extend(fields.values()),
            Bson::Array(elements) => pending.extend(elements),
            _ => {}
        }
        values.push(value);
    }
    values
}

/// The value of each field or operator called `name`, at any depth.
pub fn find_values<'a>(document: &'a Document, name: &str) -> Vec<&'a Bson> {
    list_documents(document).into_iter().filter_map(|document| document.get(name)).collect()
}

/// Whether a field or operator is called `name`, at any depth.
pub fn has_field(document: &Document, name: &str) -> bool {
    !find_values(document, name).is_empty()
}

/// Whether a field value or array element equals `value`, at any depth.
pub fn has_value(document: &Document, value: &Bson) -> bool {
    list_values(document).contains(&value)
}

/// Whether `operator` is applied directly to the field or operator `name`, as in `{ name: { operator: .. } }`.
pub fn has_operator_on(document: &Document, name: &str, operator: &str) -> bool {
    let mut operands = find_values(document, name).into_iter().filter_map(Bson::as_document);
    operands.any(|operand| operand.contains_key(operator))
}

/// Whether a filter has `$_internalExprGt` or a related comparison.
pub fn has_internal_comparison(document: &Document) -> bool {
    let operators = ["$_internalExprGt", "$_internalExprGte", "$_internalExprLt", "$_internalExprLte"];
    operators.iter().any(|operator| has_field(document, operator))
}

/// Whether the output of `explain` has a plan stage called `stage`, such as `SORT`.
pub fn has_plan_stage(explain_output: &Document, stage: &str) -> bool {
    find_values(explain_output, "stage").iter().any(|name| name.as_str() == Some(stage))
}
