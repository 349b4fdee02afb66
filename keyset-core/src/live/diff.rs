//! Computes the updates that turn one result of a live query into another.

use std::collections::HashMap;

use serde::de::DeserializeOwned;

use super::update::Update;
use crate::driver::row::Row;
use crate::error::Result;
use crate::executor::decode;
use crate::page::counts::Counts;
use crate::page::reader::{Cursors, RawPage};
use crate::query::Query;
use crate::token::claims::Edge;
use crate::token::cursor::Cursor;

pub(super) fn diff_pages<R: DeserializeOwned, O>(
    old: &RawPage,
    new: &RawPage,
    query: &Query,
) -> Result<Vec<Update<R, O>>> {
    let mut updates = diff_rows(&old.window.rows, &new.window.rows, query)?;
    let old_cursors = old.issue_cursors(&query.binding)?;
    let Cursors { previous, next, .. } = new.issue_cursors(&query.binding)?;
    // Two sealed cursors differ even if they have the same position.
    let get_position = |cursor: &Option<Cursor<O>>| {
        cursor.as_ref()?.claims().ok().map(|claims| (claims.position.clone(), claims.edge))
    };
    if get_position(&old_cursors.previous) != get_position(&previous)
        || get_position(&old_cursors.next) != get_position(&next)
    {
        updates.push(Update::Cursors { next, previous });
    }
    if old.counts != new.counts {
        let Counts { total, total_is_capped, offset, pages_ahead } = new.counts;
        updates.push(Update::Counts { total, total_is_capped, offset, pages_ahead });
    }
    Ok(updates)
}

/// Rows whose keys are unchanged keep their relative order. So after the removals, each other row only needs to be
/// inserted after its new predecessor.
fn diff_rows<R: DeserializeOwned, O>(old: &[Row], new: &[Row], query: &Query) -> Result<Vec<Update<R, O>>> {
    let spec = &*query.selection.spec;
    // Rows can share an `_id`: across shards, after `$unwind`, or if one moved while the page was being read.
    let mut new_indexes: HashMap<_, Vec<_>> = HashMap::new();
    for (index, row) in new.iter().enumerate() {
        new_indexes.entry(row.id()?).or_default().push(index);
    }
    // The page after the updates so far, as indexes into `new`.
    let mut page = Vec::with_capacity(new.len());
    let mut updates = Vec::new();
    let mut old_versions = vec![None; new.len()];
    for (at, row) in old.iter().enumerate().rev() {
        if let Some(index) = new_indexes.get_mut(&row.id()?).and_then(Vec::pop) {
            old_versions[index] = Some(row);
            page.push(index);
        } else {
            updates.push(Update::Removed { at });
        }
    }
    page.reverse();

    let find_row = |page: &[usize], index| page.iter().position(|other| *other == index);
    for (index, (row, old_row)) in new.iter().zip(old_versions).enumerate() {
        if old_row.is_some_and(|old_row| old_row.raw().as_bytes() == row.raw().as_bytes()) {
            continue;
        }
        let position = row.get_position_for_token(spec)?;
        let old_position = old_row.map(|old_row| old_row.get_position(spec)).transpose()?;
        let from = find_row(&page, index);
        if let Some(from) = from {
            page.remove(from);
        }
        let to = match from {
            Some(from) if old_position.as_ref() == Some(&position) => from,
            _ => index.checked_sub(1).and_then(|previous| find_row(&page, previous)).map_or(0, |at| at + 1),
        };
        page.insert(to, index);

        let cursor = query.binding.issue(position, Edge::On, false);
        let row = decode::decode_row(row.raw(), query.projected.as_deref())?;
        updates.push(match from {
            None => Update::Inserted { at: to, row, cursor },
            Some(at) if at == to => Update::Updated { at, row, cursor },
            Some(from) => Update::Moved { from, to, row, cursor },
        });
    }
    Ok(updates)
}
