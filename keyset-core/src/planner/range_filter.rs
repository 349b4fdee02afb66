//! Writes a key interval as a filter, with `$or` branches for each of its segments.

use mongodb::bson::{Bson, Document, doc};

use super::comparison::{self, ComparisonStyle, get_operator, to_operand};
use crate::bson::ordering::have_common_range;
use crate::filter::predicate::{all_of, any_of};
use crate::key::interval::{Boundary, KeyInterval, Segment, ValueBound};
use crate::key::range::Side;
use crate::order::key::SortKey;
use crate::order::spec::{Direction, OrderSpec};

/// The approximate limit on the memory that the copies of key values in one filter may take.
const MAX_COPIED_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub(super) struct RangeFilterWriter<'a> {
    pub(super) spec: &'a OrderSpec,
    pub(super) direction: Direction,
    pub(super) style: ComparisonStyle,
    /// The keys before this one are not in the command's sort, so the server must see equalities on them.
    pub(super) first_sorted_key: usize,
}

impl<'a> RangeFilterWriter<'a> {
    /// For a filter whose rows get no recheck.
    pub(super) fn exact(spec: &'a OrderSpec, direction: Direction) -> Self {
        let style =
            if spec.has_positional_key() { ComparisonStyle::Expression } else { ComparisonStyle::Exact };
        Self { spec, direction, style, first_sorted_key: 0 }
    }

    /// A filter for `interval` that is correct beside any other filter and on any index. If there are several segments,
    /// each branch begins with `padding`.
    pub(super) fn write(&self, interval: &KeyInterval, padding: &Document) -> Document {
        if self.style == ComparisonStyle::Expression {
            // An array can sort among the nulls without equalling null, but it contains any other value that it sorts at.
            let prefix = interval.common_prefix;
            let length = prefix
                .iter()
                .take(self.spec.native_key_count())
                .take_while(|value| **value != Bson::Null)
                .count();
            return all_of([
                self.write_equalities(&prefix[..length]),
                self.write_expressions(interval.boundaries()),
            ]);
        }
        if self.spec.is_native() {
            return self.write_native_keys(interval, padding);
        }
        let native_prefix = interval.widen_to_prefix(self.spec.native_key_count());
        all_of([
            self.write_native_keys(&native_prefix, padding),
            self.write_expressions(interval.boundaries()),
        ])
    }

    fn write_native_keys(&self, interval: &KeyInterval, padding: &Document) -> Document {
        let mut outer_bounds = self.write_outer_bounds(interval);
        let segments = interval.segments();
        if !can_copy(segments.len() * self.style.get_max_branches_per_segment(), interval.values()) {
            return all_of([outer_bounds, self.write_expressions(interval.boundaries())]);
        }
        let mut branches = self.write_branches(&segments);
        if branches.len() == 1 {
            outer_bounds.clear();
        } else if segments.len() > 1 && !padding.is_empty() {
            // A top-level `$or` is planned branch by branch, and each branch might then use the padding's index.
            if outer_bounds.is_empty() {
                outer_bounds.clone_from(padding);
            }
            for branch in &mut branches {
                *branch = padding.clone().into_iter().chain(std::mem::take(branch)).collect();
            }
        }
        all_of([outer_bounds, any_of(branches), self.write_residual(interval)])
    }

    /// Redundant bounds on the first keys, which let the server use an index without splitting the `$or`.
    fn write_outer_bounds(&self, interval: &KeyInterval) -> Document {
        let mut bounds = self.write_equalities(interval.common_prefix);
        let index = interval.common_prefix.len();
        match [interval.start, interval.end].map(|boundary| boundary?.values.get(index)) {
            [Some(from), Some(to)] if have_common_range(from, to) => {
                let [from, to] = [from, to].map(|value| ValueBound { value, inclusive: true });
                bounds.extend(self.write_closed_range(&self.spec.keys[index], from, to));
            }
            [Some(from), _] => {
                bounds.extend(comparison::write_outer_bound(&self.spec.keys[index], from, self.direction));
            }
            _ => {}
        }
        bounds
    }

    /// The branches of an `$or` that matches the rows of `segments`.
    pub(super) fn write_branches(&self, segments: &[Segment]) -> Vec<Document> {
        let mut branches = Vec::new();
        for segment in segments {
            let equalities = self.write_equalities(segment.equal);
            let Some(key) = self.spec.keys.get(segment.equal.len()) else { return vec![equalities] };
            for range in self.write_ranges(key, segment.from, segment.to) {
                branches.push(equalities.clone().into_iter().chain(range).collect());
            }
        }
        branches
    }

    /// The part of `interval` that the branches do not enforce.
    pub(super) fn write_residual(&self, interval: &KeyInterval) -> Document {
        if self.style == ComparisonStyle::Internal {
            self.write_expressions(interval.boundaries())
        } else {
            self.write_expressions(interval.incomparable.iter().copied())
        }
    }

    /// A filter for the rows whose first keys equal `values`.
    pub(super) fn write_equalities(&self, values: &[Bson]) -> Document {
        let conditions = self.spec.keys.iter().zip(values).enumerate().map(|(index, (key, value))| {
            let is_internal = self.style == ComparisonStyle::Internal && index >= self.first_sorted_key;
            let condition = match value {
                Bson::Null if is_internal => comparison::write_internal_null(),
                _ => doc! { "$eq": to_operand(value) },
            };
            (key.path.to_string(), condition.into())
        });
        conditions.collect()
    }

    /// Alternative filters for the values of `key` between `from` and `to`.
    fn write_ranges(&self, key: &SortKey, from: Option<ValueBound>, to: Option<ValueBound>) -> Vec<Document> {
        let ascends = key.ascends(self.direction);
        // A negated end would omit an array with one element in the range and one after it. An `_id` is never an array.
        let end_style = match self.style {
            ComparisonStyle::Negated if key.path != "_id" => ComparisonStyle::Exact,
            style => style,
        };
        let write_starts = |from| self.style.write_conditions(key, from, ascends).into_iter();
        let write_ends = |to| end_style.write_conditions(key, to, !ascends).into_iter();
        let on_key = |condition: Document| doc! { &*key.path: condition };
        match (from, to) {
            (None, None) => vec![Document::new()],
            (Some(from), None) => write_starts(from).map(on_key).collect(),
            (None, Some(to)) => write_ends(to).map(on_key).collect(),
            (Some(from), Some(to)) if self.style == ComparisonStyle::Internal => {
                let with_each_end = |start: Document| {
                    write_ends(to).map(move |end| start.clone().into_iter().chain(end).collect())
                };
                write_starts(from).flat_map(with_each_end).map(on_key).collect()
            }
            (Some(from), Some(to)) if have_common_range(from.value, to.value) => {
                vec![self.write_closed_range(key, from, to)]
            }
            (Some(from), Some(to)) => {
                let end = any_of(write_ends(to).map(on_key).collect());
                write_starts(from).map(|start| doc! { "$and": [on_key(start), &end] }).collect()
            }
        }
    }

    /// For bounds of one type.
    fn write_closed_range(&self, key: &SortKey, from: ValueBound, to: ValueBound) -> Document {
        let ascends = key.ascends(self.direction);
        doc! { &*key.path: {
            get_operator(ascends, from.inclusive): to_operand(from.value),
            get_operator(!ascends, to.inclusive): to_operand(to.value),
        } }
    }

    /// An `$expr` for each of `boundaries`.
    pub(super) fn write_expressions<'b>(
        &self,
        boundaries: impl Iterator<Item = (Side, Boundary<'b>)>,
    ) -> Document {
        all_of(boundaries.map(|(side, boundary)| {
            let direction = if side == Side::Start { self.direction } else { self.direction.reversed() };
            comparison::write_expression(
                &self.spec.keys,
                boundary.values,
                direction,
                boundary.is_inclusive(side),
            )
        }))
    }
}

/// Whether `copy_count` copies of `values` stay within [`MAX_COPIED_BYTES`].
pub(super) fn can_copy<'a>(copy_count: usize, values: impl Iterator<Item = &'a Bson>) -> bool {
    copy_count.saturating_mul(values.map(estimate_heap_size).sum()) <= MAX_COPIED_BYTES
}

fn estimate_heap_size(value: &Bson) -> usize {
    let estimate_fields = |fields: &Document| {
        fields.iter().map(|(name, value)| 160 + name.len() + estimate_heap_size(value)).sum()
    };
    match value {
        Bson::String(text) | Bson::Symbol(text) | Bson::JavaScriptCode(text) => text.len(),
        Bson::RegularExpression(regex) => regex.pattern.as_str().len(),
        Bson::Binary(binary) => binary.bytes.len(),
        Bson::Document(fields) => estimate_fields(fields),
        Bson::Array(items) => items.iter().map(|item| size_of::<Bson>() + estimate_heap_size(item)).sum(),
        Bson::JavaScriptCodeWithScope(code) => code.code.len() + estimate_fields(&code.scope),
        Bson::DbPointer(pointer) => format!("{pointer:?}").len(),
        _ => 0,
    }
}
