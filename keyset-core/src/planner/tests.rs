//! Snapshots of plans, in `snapshots/`. `UPDATE_EXPECT=1 cargo test -p keyset-core --lib` rewrites them.

use std::fmt::Write;

use expect_test::expect_file;
use mongodb::bson::{Bson, DateTime, Document, bson, doc};
use mongodb::options::{Collation, CollationStrength};

use super::logical::LogicalScan;
use super::{PlannerOptions, plan};
use crate::catalog::{CollectionInfo, FeatureLevel, ServerCapabilities};
use crate::key::range::{KeyBound, KeyRange};
use crate::key::tuple::KeyTuple;
use crate::query::limits::ScanLimits;
use crate::query::selection::Selection;
use crate::{DynOrder, DynOrderBuilder, Sort};

/// The input of one call of the planner. By default it is a first page on the order's generated index.
#[derive(Clone)]
struct Case {
    selection: Selection,
    range: KeyRange,
    limits: ScanLimits,
    indexes: Vec<Document>,
    options: PlannerOptions,
}

impl Case {
    fn new(order: DynOrderBuilder) -> Self {
        let order = order.build().unwrap();
        let (spec, direction) = order.resolve();
        let index = order.index();
        let mut indexes = Vec::new();
        if let Some(options) = index.options {
            indexes.push(doc! { "name": options.name, "key": index.keys, "collation": &spec.collation });
        }
        Self {
            selection: Selection::new(spec, direction),
            range: KeyRange::unbounded(direction),
            limits: ScanLimits::first(22),
            indexes,
            options: PlannerOptions::default(),
        }
    }

    fn with_filter(mut self, filter: Document) -> Self {
        self.selection.restrict(filter);
        self
    }

    fn with_start(mut self, values: &Bson) -> Self {
        let position = KeyTuple::from_values(values.as_array().unwrap().clone()).unwrap();
        self.range.starts.push(KeyBound::including(position));
        self
    }

    fn with_limits(self, limits: ScanLimits) -> Self {
        Self { limits, ..self }
    }

    /// Replaces the generated index.
    fn with_indexes(self, key_patterns: &[Document]) -> Self {
        let to_entry =
            |(keys, number): (&Document, i32)| doc! { "name": format!("index_{number}"), "key": keys };
        Self { indexes: key_patterns.iter().zip(1..).map(to_entry).collect(), ..self }
    }

    fn with_options(mut self, change: impl FnOnce(&mut PlannerOptions)) -> Self {
        change(&mut self.options);
        self
    }

    fn without_seeks(self) -> Self {
        self.with_options(|options| options.feature_level = FeatureLevel::Hints)
    }

    fn into_reverse_scan(mut self) -> Self {
        self.range.direction = self.range.direction.reversed();
        self
    }

    fn print_plan(self) -> String {
        let mut entries = self.indexes;
        if entries.iter().all(|entry| !entry.contains_key("clustered")) {
            entries.push(doc! { "name": "_id_", "key": { "_id": 1 } });
        }
        let server = ServerCapabilities::from_hello(&doc! { "maxWireVersion": 25 });
        let catalog = CollectionInfo::new(&entries, true, server);
        let scan = LogicalScan::new(self.selection, self.range);
        format!("{scan}{}\n{:2}", self.limits, plan(&scan, self.limits, &catalog, self.options).unwrap())
    }
}

fn order_by(sort: Document) -> DynOrderBuilder {
    DynOrder::builder(sort)
}

fn by_a() -> Case {
    Case::new(order_by(doc! { "a": 1, "_id": 1 }))
}

fn by_tenant(sort: Document) -> Case {
    Case::new(order_by(sort).prefix(["tenant"]))
}

fn check_snapshot<const N: usize>(name: &str, cases: [(&str, Case); N]) {
    let mut text = String::new();
    for (title, case) in cases {
        writeln!(text, "# {title}\n{}", case.print_plan()).unwrap();
    }
    expect_file![format!("snapshots/{name}.txt")].assert_eq(&text);
}

#[test]
fn plans_of_one_index_range() {
    let start = &bson!([5, 9]);
    let clustered = Case {
        indexes: vec![doc! { "name": "_id_", "key": { "_id": 1 }, "clustered": true }],
        ..Case::new(order_by(doc! { "_id": 1 }))
    };
    check_snapshot(
        "index_range",
        [
            ("a first page", by_a()),
            ("a page after a cursor", by_a().with_start(start)),
            ("a page before a cursor", by_a().with_start(start).into_reverse_scan()),
            (
                "a prefix",
                by_tenant(doc! { "a": 1, "_id": 1 }).with_filter(doc! { "tenant": 7 }).with_start(start),
            ),
            ("a range on the first key", by_a().with_filter(doc! { "a": { "$lt": 8 } }).with_start(start)),
            (
                "a start after the filter's range",
                by_a().with_filter(doc! { "a": { "$lt": 3 } }).with_start(start),
            ),
            ("no seeks", by_a().with_start(start).without_seeks()),
            (
                "no negation",
                by_a()
                    .with_start(start)
                    .without_seeks()
                    .with_options(|options| options.allows_negation = false),
            ),
            ("a start among nulls", by_a().with_start(&bson!([null, 9])).without_seeks()),
            (
                "an index under another name",
                by_a().with_start(start).with_indexes(&[doc! { "a": 1, "_id": 1 }]),
            ),
            ("no index", by_a().with_start(start).with_indexes(&[])),
            (
                "a sparse index",
                Case {
                    indexes: vec![doc! { "name": "a_1", "key": { "a": 1 }, "sparse": true }],
                    ..by_a().with_start(start)
                },
            ),
            ("a clustered collection, backward", clustered.with_start(&bson!([9])).into_reverse_scan()),
        ],
    );
}

#[test]
fn plans_of_an_in_list() {
    let get_filter = |count: i32| doc! { "tenant": { "$in": Vec::from_iter(1..=count) } };
    let by_number = by_tenant(doc! { "a": 1, "_id": 1 }).with_start(&bson!([5, 9]));
    let by_date =
        by_tenant(doc! { "at": -1, "_id": -1 }).with_start(&bson!([DateTime::from_millis(1_000), 9]));
    check_snapshot(
        "in_list",
        [
            ("two values", by_number.clone().with_filter(get_filter(2))),
            ("many values", by_number.with_filter(get_filter(50))),
            ("a date", by_date.clone().with_filter(get_filter(2))),
            ("a date, backward", by_date.with_filter(get_filter(2)).into_reverse_scan()),
        ],
    );
}

#[test]
fn plans_of_orders_that_no_index_provides() {
    let by_a_b = || order_by(doc! { "a": 1, "b": 1, "_id": 1 });
    let nulls_last = Case::new(order_by(doc! { "a": 1, "_id": 1 }).nulls_last("a"));
    let either_owner = doc! { "$or": [{ "owner": 1 }, { "owner": 2 }] };
    let owner_index = [doc! { "owner": 1, "a": 1, "_id": 1 }];
    let only_later_keys = Case::new(by_a_b()).with_indexes(&[doc! { "b": 1, "_id": 1 }]);
    check_snapshot(
        "partial_order",
        [
            ("an index on the first key", Case::new(by_a_b()).with_indexes(&[doc! { "a": 1 }])),
            (
                "a constant first key",
                only_later_keys.with_filter(doc! { "a": 5 }).with_start(&bson!([5, 1, 9])),
            ),
            ("nulls last", nulls_last.clone().with_start(&bson!([5, 9]))),
            (
                "nulls last under `$or`",
                nulls_last.clone().with_filter(either_owner).with_indexes(&owner_index),
            ),
            ("nulls last with no index", nulls_last.with_indexes(&[])),
            ("a rank", Case::new(by_a_b().rank("a", ["x", "y"]))),
        ],
    );
}

#[test]
fn plans_that_check_for_array_keys() {
    let reverse = by_a().with_start(&bson!([5, 9])).into_reverse_scan();
    let constant = Case::new(order_by(doc! { "a": 1, "b": 1, "_id": 1 })).with_filter(doc! { "a": 5 });
    let positional = Case::new(order_by(doc! { "a.0": 1, "_id": 1 })).with_start(&bson!([5, 9]));
    check_snapshot(
        "array_keys",
        [
            ("a negation in a reverse scan", reverse.clone().without_seeks()),
            ("the same with no index", reverse.clone().with_indexes(&[])),
            ("a seek that the filter ends", reverse.with_filter(doc! { "a": { "$gte": 3 } })),
            ("a first page with a constant first key", constant.with_indexes(&[doc! { "b": 1, "_id": 1 }])),
            ("a positional key", positional.without_seeks()),
        ],
    );
}

#[test]
fn plans_of_skips_and_counts() {
    let from_cursor = by_a().with_start(&bson!([5, 9]));
    let skip = |row_count| ScanLimits::first(22).with_skip(row_count);
    let collation = Collation::builder().locale("en").strength(CollationStrength::Secondary).build();
    let collated = Case::new(order_by(doc! { "a": 1, "_id": 1 }).collation(collation))
        .with_filter(doc! { "brand": "b2" })
        .with_indexes(&[doc! { "brand": 1 }]);
    let on_client = |options: &mut PlannerOptions| options.allows_server_skip = false;
    check_snapshot(
        "skip_and_count",
        [
            ("a skip from the start", by_a().with_limits(skip(200))),
            ("a skip from a cursor", from_cursor.clone().with_limits(skip(200))),
            ("a short skip backward", from_cursor.clone().into_reverse_scan().with_limits(skip(60))),
            ("a long skip on the client", from_cursor.clone().with_limits(skip(200)).with_options(on_client)),
            ("a total", by_a().with_limits(ScanLimits::count(None))),
            ("a total under a collation", collated.with_limits(ScanLimits::count(None))),
            ("an offset", from_cursor.into_reverse_scan().with_limits(ScanLimits::count(None))),
        ],
    );
}
