//! A canonical digest of a filter, independent of its syntax. Checkpoints store it, so it must never change.

use mongodb::bson::{Bson, Document, doc};
use sha2::{Digest, Sha256};

use crate::bson::codec;
use crate::bson::ordering::to_exact_integer;
use crate::error::Result;
use crate::filter::predicate::{Predicate, get_clauses, get_operators, get_predicates};

type Hash = [u8; 32];

/// The hash is independent of the order of fields, operators, clauses and listed values, and of the types of integers.
pub(crate) fn hash_filter(filter: &Document) -> Result<Hash> {
    let mut parts = Vec::new();
    for Predicate { name, operand } in get_predicates(filter) {
        match (get_operators(operand), operand) {
            _ if name == "$comment" => {}
            _ if name.starts_with('$') => parts.push(hash_operator(name, operand)?),
            (Some(conditions), _) => {
                for (operator, value) in conditions.iter().filter(|(operator, _)| *operator != "$options") {
                    let mut hashes = vec![hash_operator(operator, value)?];
                    if operator == "$regex"
                        && let Some(options) = conditions.get("$options")
                    {
                        hashes.push(hash_operator("$options", options)?);
                    }
                    parts.push(hash_set(name, hashes));
                }
            }
            (None, Bson::RegularExpression(_)) => {
                parts.push(hash_set(name, vec![hash_operator("$regex", operand)?]));
            }
            (None, _) => parts.push(hash_set(name, vec![hash_operator("$eq", operand)?])),
        }
    }
    Ok(hash_set("$and", parts))
}

fn hash_operator(name: &str, operand: &Bson) -> Result<Hash> {
    let parts: Result<_> = match (name, operand, get_clauses(operand)) {
        ("$or" | "$nor", _, Some(clauses)) => clauses.into_iter().map(hash_filter).collect(),
        ("$in" | "$nin" | "$all" | "$type", Bson::Array(values), _) => {
            values.iter().map(hash_value).collect()
        }
        ("$not" | "$elemMatch" | "$text", Bson::Document(inner), _) => Ok(vec![hash_filter(inner)?]),
        _ => Ok(vec![hash_value(operand)?]),
    };
    Ok(hash_set(name, parts?))
}

fn hash_value(value: &Bson) -> Result<Hash> {
    let value = to_exact_integer(value).map_or_else(|| value.clone(), Bson::Int64);
    Ok(Sha256::digest(codec::encode(&doc! { "": value })?.as_bytes()).into())
}

fn hash_set(name: &str, mut parts: Vec<Hash>) -> Hash {
    parts.sort_unstable();
    parts.dedup();
    Sha256::new().chain_update(name).chain_update([0]).chain_update(parts.concat()).finalize().into()
}
