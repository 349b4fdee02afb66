//! Prevents an order's collation from changing which rows match.
//!
//! A command has one collation, for both its sort and its filter. Under a case-insensitive order, `{ tenant: "acme" }`
//! would also match "ACME". A regular expression ignores the collation, so each string equality and string range is
//! rewritten as one. A filter that cannot be rewritten is rejected.

use mongodb::bson::{Bson, Document, doc};

use super::predicate::{
    Predicate, all_of, get_clauses, get_operators, get_predicates, is_part_of_reference, is_range_operator,
};
use super::text_comparisons;
use super::text_patterns::{self, MAX_BOUND_LENGTH, escape};
use crate::bson::codec;
use crate::bson::ordering::contains_text;
use crate::error::{Error, Result};
use crate::order::spec::OrderSpec;

/// The maximum length of a pattern. The server rejects one of twice this length.
const MAX_PATTERN_BYTES: usize = 8_000;

pub(crate) struct CollationRewriter<'a> {
    spec: &'a OrderSpec,
    /// The collection has a collation of its own. No query can match under one and sort under another.
    has_default_collation: bool,
}

impl<'a> CollationRewriter<'a> {
    pub(crate) fn new(spec: &'a OrderSpec, has_default_collation: bool) -> Self {
        Self { spec, has_default_collation }
    }

    /// A filter that keeps the equalities, which a collated index can answer, and one that rejects the rows that pass those
    /// only because of the collation.
    pub(crate) fn rewrite_filter(&self, filter: &Document) -> Result<(Document, Document)> {
        self.split_filter("", filter)
    }

    pub(crate) fn rewrite_stages(&self, stages: &[Document]) -> Result<Vec<Document>> {
        let rewrite = |name: &str, body: &Bson| match (name, body) {
            ("$match", Bson::Document(filter)) => Ok(self.rewrite_with_recheck("", filter)?.into()),
            ("$geoNear", Bson::Document(options)) => {
                let mut options = options.clone();
                if let Ok(query) = options.get_document_mut("query") {
                    *query = self.rewrite_with_recheck("", query)?;
                }
                Ok(options.into())
            }
            _ => text_comparisons::find_in_stage(name, body, self.spec)
                .map_or_else(|| Ok(body.clone()), |operator| reject(&format!("`{operator}`"))),
        };
        // The order's own sort comes last, so an earlier `$sort` matters only where it selects rows.
        let mut sorted = stages.iter().skip_while(|stage| !stage.contains_key("$sort"));
        if sorted.any(|stage| stage.contains_key("$limit") || stage.contains_key("$skip")) {
            return reject("`$sort` before a `$limit` or a `$skip`");
        }
        let stage = |stage: &Document| {
            stage.iter().map(|(name, body)| Ok((name.clone(), rewrite(name, body)?))).collect::<Result<_>>()
        };
        stages.iter().map(stage).collect()
    }

    fn rewrite_with_recheck(&self, parent: &str, filter: &Document) -> Result<Document> {
        self.split_filter(parent, filter).map(|(filter, recheck)| all_of([filter, recheck]))
    }

    /// See [`rewrite_filter`](Self::rewrite_filter). `parent` is the path of the `$elemMatch` that holds `filter`,
    /// with a dot, or else empty.
    fn split_filter(&self, parent: &str, filter: &Document) -> Result<(Document, Document)> {
        let mut kept = Vec::new();
        let mut recheck = Vec::new();
        for predicate @ Predicate { name, operand } in get_predicates(filter) {
            match (name, get_clauses(operand)) {
                _ if !contains_text(operand) && name != "$expr" => kept.push(predicate.to_filter()),
                ("$or" | "$nor", Some(clauses)) => {
                    let clauses = clauses.into_iter().map(|clause| self.rewrite_with_recheck(parent, clause));
                    kept.push(doc! { name: clauses.collect::<Result<Vec<_>>>()? });
                }
                ("$expr", _) if let Some(operator) = text_comparisons::find_in_expression(operand) => {
                    return reject(&format!("`{operator}` in `$expr`"));
                }
                // These take a value to equal, and no operator.
                _ if is_part_of_reference(name) => {
                    return reject(&format!("`{name}` in `$elemMatch`"));
                }
                // `$text`, `$jsonSchema` and `$where` ignore the collation, as does an `$expr` that compares no text.
                _ if name.starts_with('$') => kept.push(predicate.to_filter()),
                // The server rejects a field name among operators.
                _ if get_operators(operand)
                    .is_some_and(|condition| condition.keys().any(|name| !name.starts_with('$'))) =>
                {
                    kept.push(predicate.to_filter());
                }
                _ => {
                    let equality = doc! { "$eq": operand };
                    let mut others = Document::new();
                    for (operator, value) in get_operators(operand).unwrap_or(&equality) {
                        match self.rewrite_operator(&format!("{parent}{name}"), operator, value)? {
                            None => _ = others.insert(operator, value),
                            Some(exact) if !may_match_fewer(operator, value) => {
                                kept.push(doc! { name: { operator: value } });
                                recheck.push(doc! { name: exact });
                            }
                            Some(exact) => kept.push(doc! { name: exact }),
                        }
                    }
                    if !others.is_empty() {
                        kept.push(doc! { name: others });
                    }
                }
            }
        }
        Ok((all_of(kept), all_of(recheck)))
    }

    /// The replacement for one operator on `path`, or `None` if it needs none.
    fn rewrite_operator(&self, path: &str, operator: &str, value: &Bson) -> Result<Option<Document>> {
        let single_value = std::slice::from_ref(value);
        Ok(Some(match (operator, value) {
            _ if !contains_text(value) => return Ok(None),
            ("$eq", _) => doc! { "$in": self.to_exact_list(path, operator, single_value)? },
            ("$ne", _) => doc! { "$nin": self.to_exact_list(path, operator, single_value)? },
            ("$in" | "$nin", Bson::Array(values)) => {
                doc! { operator: self.to_exact_list(path, operator, values)? }
            }
            ("$all", Bson::Array(items)) => {
                let item = |item: &Bson| match get_operators(item) {
                    Some(condition) => Ok(self.rewrite_operators(path, condition)?.into()),
                    None => Ok(self.to_exact_list(path, operator, std::slice::from_ref(item))?.remove(0)),
                };
                doc! { operator: items.iter().map(item).collect::<Result<Vec<Bson>>>()? }
            }
            ("$not", Bson::Document(condition)) => {
                doc! { operator: self.rewrite_operators(path, condition)? }
            }
            ("$elemMatch", Bson::Document(inner)) => {
                let top_level_operators =
                    ["$alwaysFalse", "$alwaysTrue", "$and", "$comment", "$jsonSchema", "$nor", "$or"];
                let is_filter = |condition: &&Document| {
                    top_level_operators.iter().any(|name| condition.contains_key(name))
                };
                if let Some(condition) = get_operators(value).filter(|condition| !is_filter(condition)) {
                    doc! { operator: self.rewrite_operators(path, condition)? }
                } else {
                    doc! { operator: self.rewrite_with_recheck(&format!("{path}."), inner)? }
                }
            }
            (_, Bson::String(bound) | Bson::Symbol(bound))
                if is_range_operator(operator) && !self.has_default_collation =>
            {
                if bound.chars().nth(MAX_BOUND_LENGTH).is_some() {
                    return Err(Error::invalid(format!(
                        "the text for `{operator}` on `{path}` is longer than {MAX_BOUND_LENGTH} characters"
                    )));
                }
                // Unlike `$regex`, `$all` can hold both ends of a range in one document.
                doc! { "$all": Vec::from_iter(codec::build_regex(text_patterns::build_range_pattern(operator, bound))) }
            }
            _ if is_range_operator(operator) => return reject(&format!("`{operator}` on `{path}`")),
            // The other operators, such as `$regex`, compare no text.
            _ => return Ok(None),
        }))
    }

    /// Rewrites a document of operators that must remain one document.
    fn rewrite_operators(&self, path: &str, conditions: &Document) -> Result<Document> {
        let mut rewritten = Document::new();
        for (operator, value) in conditions {
            for (name, value) in
                self.rewrite_operator(path, operator, value)?.unwrap_or_else(|| doc! { operator: value })
            {
                if let (Ok(earlier), Bson::Array(items)) = (rewritten.get_array_mut("$all"), &value)
                    && name == "$all"
                {
                    // An empty `$all` matches nothing.
                    *earlier = if earlier.is_empty() || items.is_empty() {
                        Vec::new()
                    } else {
                        [&earlier[..], items].concat()
                    };
                } else if rewritten.insert(name, value).is_some() {
                    return reject(&format!("`{operator}` beside a like operator on `{path}`"));
                }
            }
        }
        Ok(rewritten)
    }

    /// A list for `$in` that matches `values`, with their texts gathered into regular expressions.
    fn to_exact_list(&self, path: &str, operator: &str, values: &[Bson]) -> Result<Vec<Bson>> {
        let mut list = Vec::new();
        let mut patterns = Vec::<String>::new();
        for value in values {
            match value {
                _ if !contains_text(value) => list.push(value.clone()),
                Bson::String(text) | Bson::Symbol(text) if !self.has_default_collation => {
                    let text = escape(text);
                    match patterns.last_mut() {
                        _ if text.len() > MAX_PATTERN_BYTES => {
                            return Err(Error::invalid(format!(
                                "the text for `{path}` is too long to match"
                            )));
                        }
                        Some(pattern) if pattern.len() + text.len() < MAX_PATTERN_BYTES => {
                            pattern.extend(["|", &text]);
                        }
                        _ => patterns.push(text),
                    }
                }
                _ => return reject(&format!("`{operator}` on `{path}`")),
            }
        }
        let regexes =
            patterns.into_iter().filter_map(|texts| codec::build_regex(format!(r"\A(?:{texts})\z")));
        list.extend(regexes.map(Bson::from));
        Ok(list)
    }
}

/// Whether a condition may match fewer rows under a collation: it contains a negation or a string range.
fn may_match_fewer(operator: &str, value: &Bson) -> bool {
    matches!(operator, "$ne" | "$nin" | "$not" | "$nor")
        || is_range_operator(operator) && contains_text(value)
        || match value {
            Bson::Document(inner) => inner.iter().any(|(name, value)| may_match_fewer(name, value)),
            Bson::Array(items) => items.iter().any(|item| may_match_fewer("", item)),
            _ => false,
        }
}

fn reject<T>(subject: &str) -> Result<T> {
    Err(Error::misuse(format!(
        "{subject} may compare text, and the order's collation would change what it gives; call \
         `collate_filter()` if the whole query should compare text that way"
    )))
}
