//! The filters that a cursor gives for use with the plain driver.

use mongodb::bson::{Bson, Document, doc};

use super::comparison::{self, ComparisonStyle};
use super::range_filter::{self, RangeFilterWriter};
use crate::error::Result;
use crate::filter::predicate::{all_of, any_of, get_predicates};
use crate::key::interval::{Boundary, KeyInterval};
use crate::key::range::{KeyBound, Side};
use crate::order::Order;
use crate::order::spec::{Direction, OrderSpec};
use crate::token::cursor::Cursor;

impl<O: Order> Cursor<O> {
    /// A filter for the rows after this cursor in [`O::sort()`](Order::sort), for the plain driver.
    /// Join it to your own with `$and`. If the order has a [collation](Order::collation), send that too:
    /// the server rejects the filter with none. The filter holds the order's `partial(..)`.
    ///
    /// # Errors
    ///
    /// If the cursor was parsed from a sealed token.
    ///
    /// ```
    /// # keyset_core::__example!(|sales, cursor| {
    /// # let collection = sales.collection();
    /// let rows = collection.find(cursor.filter_after()?).sort(Penjualan::sort()).limit(4).await?;
    /// # });
    /// ```
    pub fn filter_after(&self) -> Result<Document> {
        self.write_filter(Direction::Forward)
    }

    /// A filter for the rows before this cursor. To get the nearest ones, reverse the sort.
    ///
    /// # Errors
    ///
    /// If the cursor was parsed from a sealed token.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// # use mongodb::options::CountOptions;
    /// let fifth = sales.page_by(PerJudul).await?.cursor_at(4).unwrap();
    /// let options = CountOptions::builder().collation(PerJudul::collation()).build();
    /// let rows_before = sales.collection().count_documents(fifth.filter_before()?).with_options(options);
    /// assert_eq!(rows_before.await?, 4);
    /// # });
    /// ```
    pub fn filter_before(&self) -> Result<Document> {
        self.write_filter(Direction::Backward)
    }

    fn write_filter(&self, direction: Direction) -> Result<Document> {
        let spec = O::spec();
        spec.check()?;
        let start = self.claims()?.to_start(direction);
        let range_filter = write_start_filter(spec, &start, direction);
        Ok(flatten_conjunction(all_of([spec.partial.clone(), range_filter, write_collation_assertion(spec)])))
    }
}

/// `filter` without `$and`, unless two of its predicates have the same name.
fn flatten_conjunction(filter: Document) -> Document {
    let parts = get_predicates(&filter);
    let flat: Document = parts.iter().flat_map(|part| part.to_filter()).collect();
    if flat.len() == parts.len() { flat } else { filter }
}

/// The filter for the rows from `start`. Its results are not rechecked, so they must be ordered under any plan. A merge
/// of branches can put missing before null, so the rest of a null group is one branch, and no merge compares its rows.
fn write_start_filter(spec: &OrderSpec, start: &KeyBound, direction: Direction) -> Document {
    let writer = RangeFilterWriter::exact(spec, direction);
    let interval = KeyInterval { start: Some(Boundary::of(Side::Start, start)), ..KeyInterval::default() };
    let values = start.position.values();
    let null_index = values[..values.len() - 1].iter().position(|value| *value == Bson::Null);
    let null_index = match null_index {
        Some(index) if spec.is_native() && writer.style == ComparisonStyle::Exact => index,
        _ => return writer.write(&interval, &Document::new()),
    };
    let outer_bound = comparison::write_outer_bound(&spec.keys[0], &values[0], direction);
    if !range_filter::can_copy(writer.style.get_max_branches_per_segment() * values.len(), values.iter()) {
        return all_of([outer_bound, writer.write_expressions(interval.boundaries())]);
    }
    let mut segments = interval.segments();
    segments.retain(|segment| segment.equal.len() <= null_index);
    let (group, rest) = values.split_at(null_index + 1);
    let rest_keys = &spec.keys[null_index + 1..];
    let mut null_group = writer.write_equalities(group);
    null_group.extend(comparison::write_outer_bound(&rest_keys[0], &rest[0], direction));
    null_group.extend(comparison::write_expression(rest_keys, rest, direction, start.inclusive));
    let mut branches = writer.write_branches(&segments);
    branches.push(null_group);
    all_of([outer_bound, any_of(branches)])
}

/// Without its collation, the filter would silently match other rows. Every locale sorts "a" before "B" and byte order
/// does not, so this expression fails under byte order, with a hint in the error message.
fn write_collation_assertion(spec: &OrderSpec) -> Document {
    let is_collated = spec.collation().is_some_and(|collation| collation.locale != "simple");
    let text = doc! { "$cond": [{ "$lt": ["a", "B"] }, "1", "this filter needs `Order::collation()`"] };
    if is_collated {
        doc! { "$expr": { "$toInt": text } }
    } else {
        Document::new()
    }
}
