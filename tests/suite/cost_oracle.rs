//! A page, a total, a scan or a feed's copy examines at most twice what the hand-written query does, plus 100, on
//! random filters, orders, cursors and sets of indexes. The server's profiler counts both, over every command sent.
//!
//! `KEYSET_CASES=20` runs twenty times as many scenarios, and `KEYSET_SEED=7` runs one.

mod checker;
mod filters;
mod hand_written;
mod indexes;
mod orders;
mod rows;
mod scenario;

use mongodb::options::ClusteredIndex;

use self::checker::{Report, check_scenario};
use self::rows::{POSITIONAL_PATH, ROW_COUNT, build_row, is_multikey};
use self::scenario::{Operation, ReadMode, Scenario};
use crate::common::*;

const SCENARIO_COUNT: u64 = 30;
const PAGE_SIZE: usize = 20;

#[tokio::test]
async fn no_read_costs_much_more_than_the_hand_written_query() {
    let db = database().await;
    db.create_collection("clustered").clustered_index(ClusteredIndex::default()).await.unwrap();
    for name in ["plain", "clustered"] {
        bookstore::load(&db.collection::<Document>(name), (1..=ROW_COUNT).map(build_row)).await;
    }
    let mut report = Report::default();
    for scenario in seeds(SCENARIO_COUNT).map(Scenario::draw) {
        let collection = db.collection(if scenario.is_clustered { "clustered" } else { "plain" });
        Box::pin(check_scenario(&collection, &scenario, &mut report)).await;
    }
    let Report { compared_page_count, failures } = report;
    assert!(
        failures.is_empty(),
        "{} failures, with {compared_page_count} pages compared:\n{}",
        failures.len(),
        failures.join("\n")
    );
    let scenario_count = seeds(SCENARIO_COUNT).count();
    assert!(
        compared_page_count > 18 * scenario_count || scenario_count == 1,
        "only {compared_page_count} pages were compared"
    );
}

#[test]
fn default_scenarios_cover_every_operator_index_kind_and_read_mode() {
    let scenarios: Vec<_> = (0..SCENARIO_COUNT).map(Scenario::draw).collect();
    let requests: Vec<_> = scenarios.iter().flat_map(|scenario| &scenario.requests).collect();
    let operators = "$eq $ne $gt $gte $lt $lte $in $nin $exists $type $regex $mod $all $elemMatch $size $not $or $nor $expr";
    for operator in operators.split(' ') {
        let is_drawn = requests.iter().any(|request| has_field(&request.filter.document, operator));
        assert!(is_drawn, "no filter has `{operator}`");
    }

    let indexes: Vec<_> = scenarios.iter().flat_map(|scenario| &scenario.indexes).collect();
    let has_keys = |predicate: fn(&Document) -> bool| indexes.iter().any(|index| predicate(&index.keys));
    let has_options = |predicate: fn(&IndexOptions) -> bool| {
        indexes.iter().any(|index| index.options.as_ref().is_some_and(predicate))
    };
    let index_kinds = [
        ("compound", has_keys(|keys| keys.len() > 1)),
        ("hashed", has_keys(|keys| has_value(keys, &"hashed".into()))),
        ("wildcard", has_keys(|keys| keys.contains_key("$**"))),
        ("multikey", has_keys(|keys| keys.keys().any(|path| is_multikey(path)))),
        ("partial", has_options(|options| options.partial_filter_expression.is_some())),
        ("sparse", has_options(|options| options.sparse == Some(true))),
        ("collated", has_options(|options| options.collation.is_some())),
        (
            "generated",
            has_options(|options| options.name.as_ref().is_some_and(|name| name.starts_with("keyset_"))),
        ),
    ];
    for (kind, is_drawn) in index_kinds {
        assert!(is_drawn, "no scenario has a {kind} index");
    }

    assert!(scenarios.iter().any(|scenario| scenario.order.collation.is_some()), "no order is collated");
    let is_positional = |scenario: &Scenario| scenario.order.sort.contains_key(POSITIONAL_PATH);
    assert!(scenarios.iter().any(is_positional), "no order has a positional key");
    for read_mode in [ReadMode::Default, ReadMode::Session, ReadMode::Snapshot] {
        for is_backward in [false, true] {
            let is_drawn = requests.iter().any(|request| {
                matches!(request.operation, Operation::Page { has_total: true, .. })
                    && request.read_mode == read_mode
                    && request.is_backward == is_backward
            });
            assert!(is_drawn, "no page has a total in {read_mode:?} mode with is_backward: {is_backward}");
        }
    }
}
