//! Everything that one seed decides. No choice depends on the server or on the library's output.

use fastrand::Rng;

use super::filters::{Filter, draw_filter, draw_selective_filter, needs_collate_filter};
use super::indexes::draw_indexes;
use super::orders::OrderCase;
use super::rows::{FIELD_PATHS, ROW_COUNT};
use crate::common::*;

const PAGE_COUNT: usize = 25;
const SCAN_COUNT: usize = 2;

pub struct Scenario {
    pub seed: u64,
    pub is_clustered: bool,
    pub order: OrderCase,
    pub indexes: Vec<IndexModel>,
    pub requests: Vec<Request>,
}

pub struct Request {
    pub operation: Operation,
    pub filter: Filter,
    pub collates_filter: bool,
    pub is_backward: bool,
    pub read_mode: ReadMode,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Page { start: PageStart, has_total: bool },
    Scan { batch_size: u32 },
    FeedCopy { batch_size: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PageStart {
    NoCursor,
    /// The cursor of the row with this `_id`. It may not match the filter, as when it has changed since.
    Row(i32),
    /// The cursor of the matching row at this offset, modulo the number of matching rows.
    MatchingRow(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadMode {
    Default,
    Session,
    Snapshot,
}

impl Scenario {
    /// Whether the first key is positional, or has an index that only a comparison within one type can use.
    pub fn bounds_only_one_type(&self) -> bool {
        let first_key = self.order.sort.keys().next().unwrap();
        let omits_rows = |index: &IndexModel| {
            let options = index.options.clone().unwrap_or_default();
            let is_partial_on_key =
                options.partial_filter_expression.is_some_and(|filter| filter.contains_key(first_key));
            is_partial_on_key || options.sparse == Some(true) && index.keys.contains_key(first_key)
        };
        first_key == super::rows::POSITIONAL_PATH || self.indexes.iter().any(omits_rows)
    }

    pub fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let order = OrderCase::draw(random);
        let is_clustered = random.u8(..if order.sort.len() == 1 { 2 } else { 6 }) == 0;
        // Filters and indexes share these fields, so that most operators meet an index on their field.
        let mut paths = FIELD_PATHS;
        random.shuffle(&mut paths);
        // An order's collation matters to a filter or a total only where they test text.
        let mut total_odds = 4;
        if order.collation.is_some() {
            paths.sort_by_key(|path| *path != "brand");
            total_odds = 2;
        }
        let indexed_paths = &paths[..3];
        let indexes = draw_indexes(random, &order, indexed_paths);

        let mut operations = Vec::new();
        for _ in 0..PAGE_COUNT {
            let start = match random.u8(..6) {
                0 => PageStart::NoCursor,
                1 | 2 => PageStart::Row(random.i32(1..=ROW_COUNT)),
                _ => PageStart::MatchingRow(random.u16(..).into()),
            };
            operations.push(Operation::Page { start, has_total: random.u8(..total_odds) == 0 });
        }
        for _ in 0..SCAN_COUNT {
            operations.push(Operation::Scan { batch_size: pick(random, &[50, 500, 2_000]) });
        }
        operations.push(Operation::FeedCopy { batch_size: pick(random, &[200, 500, 2_000]) });
        let requests =
            operations.into_iter().map(|operation| draw_request(random, operation, &order, indexed_paths));
        let requests = requests.collect();
        Self { seed, is_clustered, order, indexes, requests }
    }
}

fn draw_request(
    random: &mut Rng,
    operation: Operation,
    order: &OrderCase,
    indexed_paths: &[&'static str],
) -> Request {
    use ReadMode::{Default, Session, Snapshot};
    // A scan or a feed often reads every tenant's rows, and a page rarely does.
    let unfiltered_prefix_odds = if matches!(operation, Operation::Page { .. }) { 10 } else { 2 };
    let prefix_path = if random.u8(..unfiltered_prefix_odds) == 0 { None } else { order.prefix_path };
    let filter = if matches!(operation, Operation::Scan { .. }) && random.bool() {
        let path = pick(random, indexed_paths);
        draw_selective_filter(random, path)
    } else {
        draw_filter(random, prefix_path, indexed_paths)
    };
    let collates_filter =
        order.collation.is_some() && (random.u8(..4) == 0 || needs_collate_filter(&filter.document));
    let read_mode = match operation {
        Operation::Page { .. } => pick(random, &[Default, Default, Default, Session, Snapshot]),
        Operation::Scan { .. } => pick(random, &[Default, Default, Default, Snapshot]),
        Operation::FeedCopy { .. } => Default,
    };
    // A feed has no `reversed`.
    let is_backward = random.bool() && !matches!(operation, Operation::FeedCopy { .. });
    Request { operation, filter, collates_filter, is_backward, read_mode }
}
