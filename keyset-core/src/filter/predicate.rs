//! Decomposes and combines filters.

use mongodb::bson::{Bson, Document, doc};

/// One conjunct of a filter: a condition on a field, or an operator such as `$or`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Predicate<'a> {
    /// A path, or an operator.
    pub(crate) name: &'a str,
    pub(crate) operand: &'a Bson,
}

/// The conjuncts of `filter`, with every `$and` flattened.
pub(crate) fn get_predicates(filter: &Document) -> Vec<Predicate<'_>> {
    let mut found = Vec::new();
    for (name, operand) in filter {
        if name == "$and"
            && let Some(clauses) = get_clauses(operand)
        {
            found.extend(clauses.into_iter().flat_map(get_predicates));
        } else {
            found.push(Predicate { name, operand });
        }
    }
    found
}

/// `list` without one occurrence of each predicate of `filter`.
pub(crate) fn remove_predicates<'a>(
    list: Vec<Predicate<'a>>,
    filter: &'a Document,
) -> impl Iterator<Item = Predicate<'a>> {
    let mut removed = get_predicates(filter);
    list.into_iter().filter(move |predicate| {
        let index = removed.iter().position(|other| other == predicate);
        index.map(|index| removed.swap_remove(index)).is_none()
    })
}

/// The operand of a well-formed `$and`, `$or` or `$nor`.
pub(crate) fn get_clauses(operand: &Bson) -> Option<Vec<&Document>> {
    operand.as_array().filter(|clauses| !clauses.is_empty())?.iter().map(Bson::as_document).collect()
}

/// `condition`, if it is a document of operators and not a value to compare for equality.
pub(crate) fn get_operators(condition: &Bson) -> Option<&Document> {
    let is_operator = |name: &String| name.starts_with('$') && !is_part_of_reference(name);
    condition.as_document().filter(|condition| condition.keys().next().is_some_and(is_operator))
}

/// A database reference is a value, though its names begin with `$`.
pub(crate) fn is_part_of_reference(name: &str) -> bool {
    matches!(name, "$ref" | "$id" | "$db")
}

/// The conjunction of `filters`, with no simplification of their contents.
pub(crate) fn all_of(filters: impl IntoIterator<Item = Document>) -> Document {
    let mut filters: Vec<_> = filters.into_iter().filter(|filter| !filter.is_empty()).collect();
    if filters.len() > 1 {
        doc! { "$and": filters }
    } else {
        filters.pop().unwrap_or_default()
    }
}

/// A filter for the rows that match any of `filters`.
pub(crate) fn any_of(mut filters: Vec<Document>) -> Document {
    match filters.len() {
        0 => doc! { "$nor": [{}] },
        1 => filters.remove(0),
        _ => doc! { "$or": filters },
    }
}

/// The paths that `list` reads, or `None` if it may read any.
pub(crate) fn get_read_paths<'a>(list: impl IntoIterator<Item = Predicate<'a>>) -> Option<Vec<&'a str>> {
    let mut found = Vec::new();
    for predicate in list {
        match predicate.name {
            "$or" | "$nor" => {
                let clauses = get_clauses(predicate.operand)?;
                found.extend(get_read_paths(clauses.into_iter().flat_map(get_predicates))?);
            }
            "$expr" => collect_expression_paths(predicate.operand, &mut found)?,
            "$comment" => {}
            name if name.starts_with('$') => return None,
            name => found.push(name),
        }
    }
    Some(found)
}

/// Adds the paths that `expression` reads to `found`. `None` if it may read any.
pub(crate) fn collect_expression_paths<'a>(expression: &'a Bson, found: &mut Vec<&'a str>) -> Option<()> {
    match expression {
        Bson::String(variable) if variable.starts_with("$$") => return None,
        Bson::String(text) => found.extend(text.strip_prefix('$')),
        Bson::Array(items) => items.iter().try_for_each(|item| collect_expression_paths(item, found))?,
        Bson::Document(inner) if inner.contains_key("$getField") => return None,
        Bson::Document(inner) => inner.values().try_for_each(|item| collect_expression_paths(item, found))?,
        _ => {}
    }
    Some(())
}

/// Whether `path` is `outer` or lies inside it.
pub(crate) fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether writing to the paths `changed` can alter what is at any of the paths `read`.
pub(crate) fn have_overlap(changed: &[impl AsRef<str>], read: &[impl AsRef<str>]) -> bool {
    /// `path` up to its first array index. The other path may omit that index, and a write past an array's end pads
    /// the array with nulls.
    fn strip_array_index(path: &str) -> &str {
        let is_array_index = |dot: &usize| path[dot + 1..].starts_with(|first: char| first.is_ascii_digit());
        &path[..path.match_indices('.').map(|(dot, _)| dot).find(is_array_index).unwrap_or(path.len())]
    }
    changed.iter().map(|path| strip_array_index(path.as_ref())).any(|changed| {
        read.iter()
            .map(|path| strip_array_index(path.as_ref()))
            .any(|read| is_within(changed, read) || is_within(read, changed))
    })
}

/// The first component of `path`.
pub(crate) fn get_top_level_field(path: &str) -> &str {
    path.split_once('.').map_or(path, |(head, _)| head)
}

impl<'a> Predicate<'a> {
    /// The values that this allows its field, if it is only an equality, an `$in`, or an `$all` of one value.
    pub(crate) fn allowed_values(self) -> Option<&'a [Bson]> {
        let values = match get_operators(self.operand) {
            _ if self.name.starts_with('$') => return None,
            None => std::slice::from_ref(self.operand),
            Some(condition) if condition.len() > 1 => return None,
            Some(condition) => match condition.iter().next()? {
                (name, value) if name == "$eq" => std::slice::from_ref(value),
                (name, Bson::Array(values)) if name == "$in" || name == "$all" && values.len() == 1 => values,
                _ => return None,
            },
        };
        // `$in` rejects a document that looks like an operator, so any rewrite of it must too.
        let is_value = |value| get_operators(value).is_none() && !matches!(value, Bson::RegularExpression(_));
        (!values.is_empty() && values.iter().all(is_value)).then_some(values)
    }

    /// Whether this, or a predicate of its clauses, uses one of the operators `names`.
    pub(crate) fn uses_operator(self, names: &[&str]) -> bool {
        let in_condition = get_operators(self.operand)
            .is_some_and(|condition| names.iter().any(|name| condition.contains_key(name)));
        let clauses = if self.name.starts_with('$') { get_clauses(self.operand) } else { None };
        names.contains(&self.name)
            || in_condition
            || clauses.into_iter().flatten().flat_map(get_predicates).any(|inner| inner.uses_operator(names))
    }

    pub(crate) fn to_filter(self) -> Document {
        doc! { self.name: self.operand }
    }
}

/// Whether `operator` is one side of a range.
pub(crate) fn is_range_operator(operator: &str) -> bool {
    matches!(operator, "$gt" | "$gte" | "$lt" | "$lte")
}
