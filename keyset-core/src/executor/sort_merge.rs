//! Merges the sorted rows of several collections.
//!
//! Rows with equal keys are ordered by collection index. Each of them has `is_tied` set, and its cursor stores that
//! index, so a page may end between them. No other cursor stores it, so it stays valid when its row moves to another
//! collection.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::TryStreamExt;
use mongodb::bson::Document;

use super::background::{Batches, Producer, Step};
use crate::driver::CollectionReader;
use crate::driver::row::Row;
use crate::error::{Error, Result};
use crate::key::comparator::KeyComparator;
use crate::key::tuple::KeyTuple;
use crate::order::spec::{Direction, OrderSpec};
use crate::planner::literal_rows;
use crate::planner::logical::LogicalScan;

/// The approximate maximum size of the keys in one server-side sort.
const MAX_SORTED_BYTES: usize = 4 << 20;

pub(crate) struct SortMerge {
    reader: CollectionReader<'static>,
    spec: Arc<OrderSpec>,
    direction: Direction,
    collation: Option<Document>,
    /// In tie-break order for `direction`.
    inputs: Vec<Input>,
    /// The range's bounds that have a collection index. The rows that they tie with may be outside the range.
    tied_bounds: Vec<KeyTuple>,
    /// The input index of each of the next rows, from a server-side sort.
    merge_order: VecDeque<usize>,
    /// An input's stream ends after its error, so the error is kept for later calls.
    input_error: Option<Error>,
}

#[derive(Default)]
struct Input {
    collection_index: u8,
    /// `None` after the last batch.
    batches: Option<Batches>,
    rows: VecDeque<Row>,
    /// The position of the first of `rows`.
    head: Option<KeyTuple>,
}

impl SortMerge {
    /// `inputs` has the batches of each collection, from its part of `scan`. `reader` sorts keys under `collation`.
    pub(super) fn new(
        reader: CollectionReader<'static>,
        scan: &LogicalScan,
        collation: Option<Document>,
        inputs: Vec<Batches>,
    ) -> Self {
        let range = &scan.range;
        let input = |(batches, collection_index)| Input { collection_index, batches, ..Input::default() };
        let mut inputs: Vec<_> = inputs.into_iter().map(Some).zip(0..).map(input).collect();
        if range.direction == Direction::Backward {
            inputs.reverse();
        }
        let bounds = range.bounds().map(|bound| bound.position.clone());
        Self {
            collation,
            reader,
            spec: scan.selection.spec.clone(),
            direction: range.direction,
            inputs,
            tied_bounds: bounds.filter(|position| position.collection_index.is_some()).collect(),
            merge_order: VecDeque::new(),
            input_error: None,
        }
    }

    /// The next 1 to `max_rows` rows. After an error, another call retries the same work.
    pub(crate) async fn next_rows(&mut self, max_rows: usize) -> Result<Option<Vec<Row>>> {
        self.input_error.clone().map_or(Ok(()), Err)?;
        if let Err(error) = self.fill_inputs().await {
            return Err(self.input_error.insert(error.past_retries()).clone());
        }
        let has_head = self.inputs.iter().any(|input| input.head.is_some());
        if has_head && self.merge_order.is_empty() && self.find_minimum().is_none() {
            self.merge_order = self.sort_on_server().await?;
        }
        let mut rows = Vec::new();
        // An input with no head may yet have a row that comes first.
        while rows.len() < max_rows
            && self.inputs.iter().all(|input| input.head.is_some() || input.batches.is_none())
            && let Some(input) = self.merge_order.pop_front().or_else(|| self.find_minimum())
        {
            rows.extend(self.pop_row(input));
        }
        Ok((!rows.is_empty()).then_some(rows))
    }

    /// Sets `head` for each input that has rows left.
    async fn fill_inputs(&mut self) -> Result<()> {
        for input in self.inputs.iter_mut().filter(|input| input.head.is_none()) {
            while input.rows.is_empty()
                && let Some(batches) = &mut input.batches
            {
                match batches.try_next().await? {
                    // `merge_order` does not cover these rows.
                    Some(rows) => {
                        input.rows = rows.into();
                        self.merge_order.clear();
                    }
                    None => input.batches = None,
                }
            }
            input.head = input.rows.front().map(|row| row.get_position(&self.spec)).transpose()?;
        }
        Ok(())
    }

    /// The index of the input with the minimum head. It sets `is_tied` on that head and its ties. `None` if there is no
    /// head, or only the server can compare them.
    fn find_minimum(&mut self) -> Option<usize> {
        let comparator =
            KeyComparator { spec: &self.spec, direction: self.direction, collated: self.collation.is_some() };
        let mut heads =
            self.inputs.iter().enumerate().filter_map(|(index, input)| Some((index, input.head.as_ref()?)));
        let (mut minimum, mut position) = heads.next()?;
        let mut ties = Vec::new();
        for (index, head) in heads {
            match comparator.compare(head.values(), position.values())? {
                Ordering::Less => {
                    minimum = index;
                    position = head;
                    ties.clear();
                }
                Ordering::Equal => ties.extend([minimum, index]),
                Ordering::Greater => {}
            }
        }
        for bound in
            self.tied_bounds.iter().filter(|bound| comparator.may_equal(bound.values(), position.values()))
        {
            comparator.compare(bound.values(), position.values())?;
            ties.push(minimum);
        }
        for index in ties {
            self.inputs[index].rows[0].is_tied = true;
        }
        Some(minimum)
    }

    fn pop_row(&mut self, index: usize) -> Option<Row> {
        let input = &mut self.inputs[index];
        let mut row = input.rows.pop_front()?;
        row.collection_index = input.collection_index;
        // If the next row's keys are invalid, `fill_inputs` reads them again and returns the error.
        input.head = input.rows.front().and_then(|row| row.get_position(&self.spec).ok());
        Some(row)
    }

    /// Sorts the keys of the buffered rows on the server, sets `is_tied` on ties, and returns each row's input index in order.
    async fn sort_on_server(&mut self) -> Result<VecDeque<usize>> {
        // A location is the index of an input and of a row in it.
        let mut locations = Vec::new();
        let mut positions = Vec::new();
        let mut truncation_points = Vec::new();
        for (input, Input { rows, .. }) in self.inputs.iter().enumerate() {
            let mut bytes = 0;
            for (index, row) in rows.iter().enumerate() {
                let position = row.get_position(&self.spec)?;
                bytes += position.bytes().len() + 32 * self.spec.keys.len();
                positions.push(position);
                locations.push((input, index));
                if bytes > MAX_SORTED_BYTES / self.inputs.len() {
                    truncation_points.push((input, index));
                    break;
                }
            }
        }
        positions.extend(self.tied_bounds.iter().cloned());
        let command =
            literal_rows::write_key_sort(&self.spec, self.direction, &positions, self.collation.as_ref());
        let mut merge_order = VecDeque::new();
        for group in self.reader.read_all(command).await? {
            let indexes =
                group.raw().get_array(literal_rows::INDEXES).map_err(|_| Error::bad_reply("list"))?;
            let indexes = indexes.into_iter().filter_map(|index| usize::try_from(index.ok()?.as_i32()?).ok());
            let mut tied_rows: Vec<_> = indexes.map(|index| locations.get(index).copied()).collect();
            tied_rows.sort_unstable();
            for &(input, index) in tied_rows.iter().flatten() {
                self.inputs[input].rows[index].is_tied |= tied_rows.len() > 1;
                merge_order.push_back(input);
            }
            // The rows that were not sent may come next.
            if tied_rows.iter().flatten().any(|location| truncation_points.contains(location)) {
                break;
            }
        }
        Ok(merge_order)
    }
}

/// A merge, and the maximum number of rows in each of its batches.
impl Producer for (SortMerge, usize) {
    type Item = Vec<Row>;

    async fn step(&mut self) -> Result<Step<Vec<Row>>> {
        Ok(self.0.next_rows(self.1).await?.map_or(Step::End, Step::Item))
    }
}
