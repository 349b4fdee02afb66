//! Random data, orders, filters and indexes, each with its right answer. Every choice is drawn apart
//! from the others, so that in time they all meet.

use fastrand::Rng;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, JavaScriptCodeWithScope, Timestamp, bson};
use mongodb::options::{AggregateOptions, ClusteredIndex};

use crate::common::*;

fn extended(json: &str) -> Bson {
    serde_json::from_str(json).unwrap()
}

/// Every BSON type that can be paged past, with values that are equal or nearly so across types.
pub fn values() -> Vec<Bson> {
    let decimal = |text: &str| Bson::Decimal128(text.parse().unwrap());
    let binary = |subtype, bytes: &[u8]| Bson::Binary(Binary { subtype, bytes: bytes.to_vec() });
    let mut values = vec![Bson::MinKey, Bson::MaxKey, Bson::Null, true.into(), false.into()];
    values.extend([0, 1, 2, -1, 10].map(Bson::Int32));
    values.extend([1, i64::MAX, i64::MIN, (1 << 53) + 1].map(Bson::Int64));
    values.extend(
        [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 1.0, 1.5, 5e-324, 9_007_199_254_740_992.0]
            .map(Bson::Double),
    );
    values.extend(
        [
            "NaN",
            "1.00",
            "1.000000000000000000000000000000001",
            "9.999999999999999999999999999999999",
            "1E-6176",
        ]
        .map(decimal),
    );
    values.extend(["", "a", "A", "a\0", "á", "b", "$a", "10", "9", "09"].map(Bson::from));
    values.extend([
        Bson::Symbol("a".into()),
        bson!({}),
        bson!({ "k": 1 }),
        bson!({ "k": 1.0 }),
        bson!({ "k": "A" }),
        bson!({ "k": [1] }),
    ]);
    values.extend([
        binary(BinarySubtype::Generic, &[]),
        binary(BinarySubtype::Generic, &[255]),
        binary(BinarySubtype::Uuid, &[0; 16]),
    ]);
    values.extend([[0; 12], [1; 12], [255; 12]].map(|bytes| Bson::from(ObjectId::from_bytes(bytes))));
    values.extend([-1, 0, 1, i64::MAX].map(|millis| Bson::from(DateTime::from_millis(millis))));
    values.extend([1, u32::MAX].map(|time| Bson::from(Timestamp { time, increment: 1 })));
    values.push(extended(
        r#"{ "$dbPointer": { "$ref": "a.b", "$id": { "$oid": "010101010101010101010101" } } }"#,
    ));
    values.extend([
        Bson::JavaScriptCode("f".into()),
        JavaScriptCodeWithScope { code: "f".into(), scope: doc! { "k": 1 } }.into(),
    ]);
    values
}

/// An order, in the pieces that the plain driver needs.
#[derive(Clone, Debug)]
pub struct Shape {
    pub prefix: Vec<&'static str>,
    pub sort: Document,
    pub collation: Option<Collation>,
    pub placed: Vec<(String, Placed)>,
    pub partial: Document,
}

/// What an order does with some values of one key.
#[derive(Clone, Debug)]
pub enum Placed {
    NullsFirst,
    NullsLast,
    Rank(Vec<Bson>),
}

/// Gives `order` the nulls and the ranks of `placed`.
pub fn placing(order: DynOrderBuilder, placed: &[(String, Placed)]) -> DynOrderBuilder {
    placed.iter().fold(order, |order, (path, placed)| match placed {
        Placed::NullsFirst => order.nulls_first(path),
        Placed::NullsLast => order.nulls_last(path),
        Placed::Rank(values) => order.rank(path, values),
    })
}

/// Stages that sort in memory by `sort`, with a computed key before each one that is `placed`.
pub fn sort_in_memory(sort: &Document, placed: &[(String, Placed)]) -> [Document; 3] {
    let (mut computed, mut keys) = (doc! { "computed.none": 0 }, doc! {});
    for (at, (path, direction)) in sort.iter().enumerate() {
        let is =
            |value: &Bson| doc! { "$eq": [{ "$ifNull": [format!("${path}"), null] }, { "$literal": value }] };
        let descends = *direction == Bson::Int32(-1);
        let key = match placed.iter().find(|(own, _)| own == path).map(|(_, placed)| placed) {
            Some(Placed::NullsLast) if !descends => Some(is(&Bson::Null)),
            Some(Placed::NullsFirst) if descends => Some(is(&Bson::Null)),
            Some(Placed::Rank(values)) => {
                let branches =
                    (0..).zip(values).map(|(place, value)| doc! { "case": is(value), "then": place });
                Some(doc! { "$switch": { "branches": branches.collect::<Vec<_>>(), "default": 999 } })
            }
            _ => None,
        };
        if let Some(key) = key {
            computed.insert(format!("computed.key{at}"), key);
            keys.insert(format!("computed.key{at}"), direction);
        }
        keys.insert(path, direction);
    }
    // The extra key forces a real sort. MongoDB 6.0 would take a clustered scan to be in order.
    keys.insert("computed.none", 1);
    [doc! { "$set": computed }, doc! { "$sort": keys }, doc! { "$unset": "computed" }]
}

impl Shape {
    pub fn random(random: &mut Rng) -> Self {
        let mut paths = ["a", "b", "c.x", "d"];
        random.shuffle(&mut paths);
        let keys = pick(random, &[0, 1, 1, 1, 2, 2, 2, 3, 4]);
        let last = if random.u8(..6) == 0 { "n" } else { "_id" };
        let sort = paths[..keys]
            .iter()
            .chain([&last])
            .map(|path| ((*path).to_owned(), pick(random, &[1, -1]).into()));
        let sort = sort.collect();
        let numeric = Collation::builder().locale("en").numeric_ordering(true).build();
        Self {
            prefix: pick(random, &[vec![], vec![], vec!["t"], vec!["u"], vec!["t", "u"]]),
            sort,
            collation: pick(random, &[None, None, None, Some(blind()), Some(blind()), Some(numeric)]),
            placed: Vec::new(),
            partial: doc! {},
        }
    }

    pub fn order(&self) -> DynOrder {
        let order = placing(DynOrder::builder(self.sort.clone()), &self.placed)
            .prefix(self.prefix.clone())
            .partial(self.partial.clone())
            .collation(self.collation.clone());
        if self.sort.contains_key("_id") { order } else { order.unique() }.build().unwrap()
    }

    /// Draws nulls and ranks for some keys. A rank lists values that `rows` have, no two of them equal.
    async fn place(&mut self, random: &mut Rng, rows: &Collection<Document>) {
        self.partial =
            pick(random, &[doc! {}, doc! {}, doc! {}, doc! { "r": 1 }, doc! { "r": { "$lt": 2 } }]);
        for path in self.sort.keys() {
            let placed = match random.u8(..if path == "_id" { 24 } else { 6 }) {
                0 => Placed::NullsFirst,
                1 => Placed::NullsLast,
                2 | 3 => {
                    let stages = [
                        doc! { "$match": { path: { "$not": { "$type": ["array", "regex", "undefined", "symbol", "dbPointer"] } } } },
                        doc! { "$sort": { "n": 1 } },
                        doc! { "$group": { "_id": format!("${path}"), "n": { "$first": "$n" } } },
                        doc! { "$sort": { "n": 1 } },
                    ];
                    let options = AggregateOptions::builder().collation(self.collation.clone()).build();
                    let groups: Vec<_> = rows
                        .aggregate(stages)
                        .with_options(options)
                        .await
                        .unwrap()
                        .try_collect()
                        .await
                        .unwrap();
                    let mut values: Vec<_> =
                        groups.iter().map(|group| group.get("_id").unwrap().clone()).collect();
                    values.retain(|value| *value != bson!({ "$ne": null }));
                    values.push("no row has this".into());
                    random.shuffle(&mut values);
                    values.truncate(random.usize(1..5));
                    Placed::Rank(values)
                }
                _ => continue,
            };
            self.placed.push((path.clone(), placed));
        }
    }

    fn first_key(&self) -> &str {
        self.sort.keys().next().unwrap()
    }
}

pub struct Case {
    pub seed: u64,
    pub shape: Shape,
    pub rows: Pager<Document>,
    pub filter: Document,
    pub collate_filter: bool,
    /// Without `collate_filter`, the filter must be refused.
    pub needs_collate_filter: bool,
    pub limit: usize,
    /// The order's index, or a variant of it.
    pub index: Option<IndexModel>,
    /// The selected rows that have an array, a regular expression or undefined for a key.
    pub unsortable: Vec<i32>,
    pub expected: Vec<Document>,
}

/// The number that each row has of its own.
pub fn numbers(rows: &[Document]) -> Vec<i32> {
    rows.iter().map(|row| row.get_i32("n").unwrap()).collect()
}

impl Case {
    pub async fn new(db: &Database, seed: u64, shape: Option<Shape>) -> Self {
        let random = &mut Rng::with_seed(seed);
        let is_placed = shape.is_none() && random.bool();
        let mut shape = shape.unwrap_or_else(|| Shape::random(random));
        let default_collation = (random.u8(..6) == 0).then(blind);
        let clustered = random.u8(..if shape.sort.len() == 1 { 2 } else { 8 }) == 0;
        let (rows, first_values) = rows(random, &shape, default_collation.is_some(), clustered);

        let name = format!("case{seed}");
        let mut options = mongodb::options::CreateCollectionOptions::default();
        options.collation.clone_from(&default_collation);
        options.clustered_index = clustered.then(ClusteredIndex::default);
        db.create_collection(&name).with_options(options).await.unwrap();
        let collection = db.collection::<Document>(&name);
        // Equal ids are refused, and the other rows go in.
        let _ = collection.insert_many(rows).ordered(false).await;
        if is_placed {
            shape.place(random, &collection).await;
        }
        let index = create_indexes(random, &collection, &shape).await;

        let Filter { exact, on_key, has_nested_text } = filter(random, &shape, &first_values);
        let filter = doc! { "$and": [&exact, &on_key] };
        let is_blind = |collation: &Collation| collation.strength.is_some();
        let overrides =
            shape.collation.as_ref().is_some_and(|own| default_collation.is_none() || !is_blind(own));
        let needs_collate_filter = overrides
            && (has_nested_text || default_collation.is_some() && holds_text(&filter.clone().into()));
        let collate_filter = needs_collate_filter || random.u8(..8) == 0;

        let read = async |filter: Document, collation| {
            let options =
                AggregateOptions::builder().collation(collation).hint(Hint::Keys(doc! { "$natural": 1 }));
            let stages = [doc! { "$match": { "$and": [filter, &shape.partial] } }];
            let rows =
                collection.aggregate(stages.into_iter().chain(sort_in_memory(&shape.sort, &shape.placed)));
            rows.with_options(options.build()).await.unwrap().try_collect::<Vec<_>>().await.unwrap()
        };
        // Inside an `$or`, a range on `_id` cannot bound a clustered scan, which 8.0 gets wrong backward.
        let unbounded = doc! { "$and": [exact, { "$or": [on_key, { "n": -1 }] }] };
        let chosen = numbers(&read(unbounded, shape.collation.clone().filter(|_| collate_filter)).await);
        let expected = read(doc! { "n": { "$in": chosen } }, shape.collation.clone()).await;
        let is_unsortable = |row: &Document| {
            let mut values = shape.sort.keys().filter_map(|path| value_at(row, path));
            values.any(|value| matches!(value, Bson::Array(_) | Bson::RegularExpression(_) | Bson::Undefined))
        };
        Self {
            seed,
            rows: Pager::new(collection).secret(Secret::new([0; 32])),
            filter,
            collate_filter,
            needs_collate_filter,
            limit: random.usize(1..7),
            index,
            unsortable: numbers(
                &expected.iter().filter(|row| is_unsortable(row)).cloned().collect::<Vec<_>>(),
            ),
            expected,
            shape,
        }
    }

    pub fn page(&self) -> PageQuery<'static, Document, DynOrder> {
        let page = self.rows.page_by(self.shape.order()).filter(self.filter.clone()).limit(self.limit);
        if self.collate_filter { page.collate_filter() } else { page }
    }

    pub fn scan(&self) -> ScanQuery<Document, DynOrder> {
        let scan = self.rows.scan_by(self.shape.order()).filter(self.filter.clone()).batch_size(3);
        if self.collate_filter { scan.collate_filter() } else { scan }
    }

    pub fn describe(&self, what: &str) -> String {
        let Self { seed, shape: Shape { prefix, sort, collation, placed, partial }, filter, limit, .. } =
            self;
        let collation = collation.as_ref().map(|collation| collation.strength);
        format!(
            "seed {seed}: {what}, {limit} a page, by {prefix:?} {sort} {placed:?} {partial} {collation:?} where {filter}"
        )
    }

    /// `rows` must be `expected`. A row that cannot be sorted must be refused, or else come once anywhere.
    #[track_caller]
    pub fn check(&self, what: &str, rows: Result<Vec<Document>>, expected: &[i32]) {
        match rows {
            Ok(rows) => {
                let apart = |rows: &[i32]| {
                    let (mut loose, sorted): (Vec<i32>, Vec<i32>) =
                        rows.iter().partition(|n| self.unsortable.contains(n));
                    loose.sort_unstable();
                    (sorted, loose)
                };
                assert_eq!(apart(&numbers(&rows)), apart(expected), "{}", self.describe(what));
            }
            Err(error) => assert!(
                !self.unsortable.is_empty() && error.kind() == ErrorKind::UnsupportedKey,
                "{}: {error}",
                self.describe(what)
            ),
        }
    }
}

fn holds_text(value: &Bson) -> bool {
    match value {
        Bson::String(text) => !text.starts_with("$r"),
        Bson::Document(fields) => fields.values().any(holds_text),
        Bson::Array(items) => items.iter().any(holds_text),
        _ => false,
    }
}

/// The rows, and some values that their first key has.
fn rows(random: &mut Rng, shape: &Shape, has_default: bool, clustered: bool) -> (Vec<Document>, Vec<Bson>) {
    let collated = has_default || shape.collation.is_some();
    // The server cannot index a symbol under a collation.
    let all: Vec<_> =
        values().into_iter().filter(|value| !(collated && matches!(value, Bson::Symbol(_)))).collect();
    let words = ["a", "A", "b", "B", "10", "010"].map(Bson::from);
    // Few values a field make many ties. `None` is a missing field.
    let mut palettes = ["a", "b", "c.x", "d"].map(|path| {
        let from = if random.u8(..3) == 0 { &words[..] } else { &all };
        let mut palette: Vec<_> = (0..random.usize(1..5)).map(|_| Some(pick(random, from))).collect();
        let odd = [None, None, Some(Bson::Null), Some(Bson::Null), Some(bson!({ "$ne": null }))];
        palette.extend(odd.into_iter().filter(|_| random.bool()));
        (path, palette)
    });
    if random.u8(..6) == 0 {
        let regex = extended(r#"{ "$regularExpression": { "pattern": "a", "options": "" } }"#);
        let unsortable = [Bson::Undefined, regex, bson!([]), bson!([1, "b"]), bson!([null, true])];
        palettes[random.usize(..4)].1.push(Some(pick(random, &unsortable)));
    }
    let is_fit_for_id = |id: &&Bson| match id {
        Bson::String(_) | Bson::Document(_) => !collated,
        // A clustered collection does not give every type back as it was stored.
        Bson::Symbol(_) | Bson::Decimal128(_) | Bson::DbPointer(_) => !clustered,
        _ => true,
    };
    let ids: Vec<_> = match random.u8(..3) {
        0 => all.iter().filter(is_fit_for_id).cloned().collect(),
        _ => (-20..60).map(Bson::from).collect(),
    };
    let rows = (0..random.i32(5..45)).map(|n| {
        let mut row = doc! { "_id": pick(random, &ids), "n": n, "r": random.i32(0..3) };
        row.insert("tags", (0..random.i32(0..3)).map(|_| pick(random, &["p", "P", "q"])).collect::<Vec<_>>());
        row.insert("u", pick(random, &["p", "P", "q", "p\u{1}"]));
        if let Some(t) = pick(
            random,
            &[Some(bson!(0)), Some(bson!(1)), Some(bson!(1)), Some(bson!(2)), Some(Bson::Null), None],
        ) {
            row.insert("t", t);
        }
        for (path, palette) in &palettes {
            match (*path, pick(random, palette)) {
                ("c.x", Some(value)) => row.insert("c", doc! { "x": value }),
                ("c.x", None) if random.bool() => row.insert("c", 5),
                (_, value) => value.and_then(|value| row.insert(*path, value)),
            };
        }
        row
    });
    let rows: Vec<_> = rows.collect();
    let comparable = |value: &&Bson| {
        use Bson::{Array, RegularExpression, Symbol, Undefined};
        !matches!(value, Undefined | RegularExpression(_) | Array(_) | Symbol(_))
            && **value != bson!({ "$ne": null })
    };
    let present = rows.iter().filter_map(|row| value_at(row, shape.first_key())).filter(comparable);
    let present = present.cloned().chain([bson!(1)]).collect();
    (rows, present)
}

/// Creates the order's index or a variant of it, and rivals of every kind. Returns the first.
async fn create_indexes(
    random: &mut Rng,
    collection: &Collection<Document>,
    shape: &Shape,
) -> Option<IndexModel> {
    let mut own = Some(shape.order().index()).filter(|index| index.options.is_some() && random.u8(..6) > 0);
    if let Some(index) = &mut own {
        if random.u8(..4) == 0 {
            index.keys = flipped(&index.keys);
        }
        if random.u8(..4) == 0 && shape.sort.contains_key("_id") {
            index.keys.insert("r", pick(random, &[1, -1]));
        }
        // It holds only the first keys.
        if random.u8(..3) == 0 && shape.sort.len() > 1 {
            let fields = shape.prefix.len() + random.usize(1..shape.sort.len());
            index.keys = index.keys.clone().into_iter().take(fields).collect();
            index.options.as_mut().unwrap().unique = None;
        }
    }
    let options = || IndexOptions::builder().collation(shape.collation.clone());
    let first_key = shape.first_key();
    let rivals = [
        // An `$or` of these fields makes the server merge their indexes.
        (led_by("r", &shape.sort), options().build()),
        (led_by("t", &shape.sort), options().name("t".to_owned()).build()),
        (led_by("tags", &shape.sort), options().build()),
        (
            shape.sort.clone(),
            options().name("some".to_owned()).partial_filter_expression(doc! { "r": 1 }).build(),
        ),
        (doc! { first_key: -1, "z": 1 }, options().sparse(true).build()),
        (
            doc! { first_key: 1, "y": 1 },
            options().partial_filter_expression(doc! { first_key: { "$gt": 0 } }).build(),
        ),
        (doc! { "b": 1 }, options().sparse(true).build()),
        (doc! { "r": 1 }, IndexOptions::default()),
        (doc! { "u": 1 }, IndexOptions::default()),
    ];
    let rivals = rivals.into_iter().filter(|_| random.u8(..3) == 0);
    let rivals = rivals.map(|(keys, options)| IndexModel::builder().keys(keys).options(options).build());
    for index in own.clone().into_iter().chain(rivals.collect::<Vec<_>>()) {
        // The server refuses a few: a second index on the same fields, or one on two arrays.
        let _ = collection.create_index(index).await;
    }
    own
}

struct Filter {
    exact: Document,
    /// A range on the first key.
    on_key: Document,
    /// One of them compares text that lies inside a document.
    has_nested_text: bool,
}

fn filter(random: &mut Rng, shape: &Shape, values: &[Bson]) -> Filter {
    let (key, v, w) = (shape.first_key(), pick(random, values), pick(random, values));
    let mut parts = vec![doc! {}];
    let many: Vec<_> = (0..250).collect();
    for path in shape.prefix.iter().filter(|_| random.u8(..8) > 0).collect::<Vec<_>>() {
        let pins = match *path {
            "t" => vec![
                bson!(1),
                bson!(1),
                bson!(2.0),
                bson!(null),
                bson!({ "$in": [0, 1] }),
                bson!({ "$in": [2, 1, 1.0, null] }),
                bson!({ "$in": &many }),
            ],
            _ => vec![bson!("p"), bson!({ "$eq": "P" }), bson!({ "$in": ["p", "q"] })],
        };
        parts.push(doc! { *path: pick(random, &pins) });
    }
    let others = [
        doc! { "r": 1 },
        doc! { "r": { "$in": [0, 2] } },
        doc! { "$or": [{ "r": 0 }, { "t": 1 }] },
        doc! { "$or": [{ "r": 1, "u": { "$ne": "p" } }, { "t": null }] },
        doc! { "u": { "$nin": ["p", 5] } },
        doc! { "u": { "$not": { "$in": ["P"] } } },
        doc! { "tags": "p" },
        doc! { "tags": { "$in": ["P", "q"] } },
        doc! { "$nor": [{ "tags": { "$elemMatch": { "$eq": "p" } } }] },
        doc! { "b": { "$exists": true } },
        doc! { "b": null },
        doc! { "$expr": { "$lt": ["$r", 2] } },
    ];
    parts.extend((0..pick(random, &[0, 0, 1, 1, 2])).map(|_| pick(random, &others)));
    let is_nested = |value: &Bson| value.as_document().is_some() && holds_text(value);
    let (mut on_key, mut has_nested_text) = (doc! {}, false);
    match random.u8(..6) {
        0 => {
            let test = pick(
                random,
                &[bson!({ "$eq": &v }), bson!({ "$in": [&v, &w] }), bson!({ "$ne": &v }), bson!(null)],
            );
            let operands = test.as_document().into_iter().flat_map(Document::values);
            has_nested_text = operands.into_iter().any(|operand| {
                operand.as_array().map_or_else(|| is_nested(operand), |items| items.iter().any(is_nested))
            });
            parts.push(doc! { key: test });
        }
        // MongoDB 6.0 answers a range that ends at null from a sparse index, and loses rows by itself.
        1 | 2 if v != Bson::Null => {
            let ranges =
                [doc! { "$gt": &v }, doc! { "$lte": &v }, doc! { "$lt": &v }, doc! { "$gte": &v, "$lt": &w }];
            let range = pick(random, &ranges);
            has_nested_text = range.values().any(is_nested);
            on_key.insert(key, range);
        }
        _ => {}
    }
    Filter { exact: doc! { "$and": parts }, on_key, has_nested_text }
}
