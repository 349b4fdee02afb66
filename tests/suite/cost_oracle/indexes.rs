//! Random sets of indexes, of every kind.

use fastrand::Rng;

use super::orders::OrderCase;
use super::rows::{POSITIONAL_PATH, draw_value, is_multikey};
use crate::common::*;

/// The order's index or a variant of it, an index for each of `indexed_paths`, and some competing indexes.
pub fn draw_indexes(random: &mut Rng, order: &OrderCase, indexed_paths: &[&str]) -> Vec<IndexModel> {
    let order_keys = order.build().index().keys;
    let build_partial = |filter: Document| {
        let options = IndexOptions::builder().collation(order.collation.clone());
        build_index(order_keys.clone(), options.partial_filter_expression(filter).build())
    };
    let mut competitors = vec![
        build_collated(order.sort.clone(), order),
        build_collated(led_by("done", &order.sort), order),
        build_partial(doc! { "done": false }),
        build_partial(doc! { "order": { "$gte": 990 } }),
    ];
    let paths = ["tenant", "created", "kind", "title", "done", "order", "tags", "address.zip", "due"];
    competitors.extend(paths.map(|path| build_index(doc! { path: 1 }, IndexOptions::default())));
    if random.u8(..4) == 0 {
        competitors.clear();
    }
    competitors.retain(|_| random.u8(..3) == 0);

    let mut indexes = Vec::new();
    match random.u8(..10) {
        0..4 => indexes.push(order.build().index()),
        4 => indexes.push(build_collated(order_keys, order)),
        // This index has the prefix and only the first key.
        5 | 6 => {
            let field_count = order.prefix_path.iter().count() + 1;
            indexes.push(build_collated(order_keys.into_iter().take(field_count).collect(), order));
        }
        _ => {}
    }
    // With a compound index for each path, the server can merge the branches of an `$or` in order.
    let are_all_compound = random.u8(..3) == 0;
    for path in indexed_paths {
        let index = if are_all_compound {
            draw_compound_index(random, order, path)
        } else {
            draw_field_index(random, order, path)
        };
        indexes.push(index);
    }
    indexes.extend(competitors);
    // An uncollated index can serve a total under a collated order, though not its page.
    if order.collation.is_some() && random.u8(..3) > 0 {
        indexes.push(build_index(doc! { "brand": 1 }, IndexOptions::default()));
    }

    let mut indexes = remove_duplicates(indexes);
    random.shuffle(&mut indexes);
    // Default names would collide where two indexes differ only in their options.
    for (number, index) in indexes.iter_mut().enumerate() {
        index.options.get_or_insert_default().name.get_or_insert_with(|| format!("index_{number}"));
    }
    indexes
}

fn build_index(keys: Document, options: IndexOptions) -> IndexModel {
    IndexModel::builder().keys(keys).options(options).build()
}

/// An index with the collation of `order`, if that has one.
fn build_collated(keys: Document, order: &OrderCase) -> IndexModel {
    build_index(keys, IndexOptions::builder().collation(order.collation.clone()).build())
}

/// An index on `path` and then the keys of `order`, under a generated name or another.
fn draw_compound_index(random: &mut Rng, order: &OrderCase, path: &str) -> IndexModel {
    // One index cannot hold two arrays.
    if is_multikey(path) && order.sort.contains_key(POSITIONAL_PATH) {
        return build_index(doc! { path: 1 }, IndexOptions::default());
    }
    if random.bool() || order.sort.contains_key(path) {
        return build_collated(led_by(path, &order.sort), order);
    }
    let builder = DynOrder::builder(order.sort.clone()).prefix([path]).collation(order.collation.clone());
    builder.build().unwrap().index()
}

fn draw_field_index(random: &mut Rng, order: &OrderCase, path: &str) -> IndexModel {
    let keys = doc! { path: 1 };
    let options = IndexOptions::builder();
    match random.u8(..9) {
        0 | 1 => draw_compound_index(random, order, path),
        2 => build_index(keys, options.sparse(true).build()),
        // The server cannot hash an array.
        3 if !is_multikey(path) => build_index(doc! { path: "hashed" }, options.build()),
        4 => build_index(doc! { "$**": 1 }, options.wildcard_projection(keys).build()),
        5 => build_index(keys, options.collation(blind()).build()),
        6 => {
            let tests = [doc! { "$exists": true }, doc! { "$gte": draw_value(random, path) }];
            build_index(keys, options.partial_filter_expression(doc! { path: pick(random, &tests) }).build())
        }
        _ => build_index(keys, options.build()),
    }
}

/// Keeps the first of each set of indexes with one definition, and none on `_id` alone. The server rejects the others.
fn remove_duplicates(indexes: Vec<IndexModel>) -> Vec<IndexModel> {
    let mut definitions = Vec::new();
    let mut distinct_indexes = Vec::new();
    for index in indexes {
        let options = index.options.clone().unwrap_or_default();
        let definition = (
            index.keys.clone().into_iter().collect::<Vec<_>>(),
            options.collation.is_some(),
            options.sparse,
            options.partial_filter_expression,
            options.wildcard_projection,
        );
        if !index.keys.keys().eq(["_id"]) && !definitions.contains(&definition) {
            definitions.push(definition);
            distinct_indexes.push(index);
        }
    }
    distinct_indexes
}
