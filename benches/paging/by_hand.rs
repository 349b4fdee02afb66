//! The contenders that use the plain driver.

use futures_util::TryStreamExt;
use keyset_core::Order;
use mongodb::Collection;
use mongodb::bson::{Bson, Document, doc};
use mongodb::options::{FindOptions, Hint};
use serde::de::DeserializeOwned;

/// One of the ways in which an expert would write "the rows after this key".
#[derive(Clone, Copy)]
pub struct Form {
    pub name: &'static str,
    is_bounded: bool,
    is_hinted: bool,
}

pub const FORMS: [Form; 4] = [
    Form { name: "textbook", is_bounded: false, is_hinted: false },
    Form { name: "bounded", is_bounded: true, is_hinted: false },
    Form { name: "hinted", is_bounded: false, is_hinted: true },
    Form { name: "bounded, hinted", is_bounded: true, is_hinted: true },
];

impl Form {
    /// The filter and the options for the rows after `key`. `index` is the one that holds them in order.
    pub fn query(
        self,
        filter: &Document,
        sort: &Document,
        key: &Document,
        index: &Hint,
    ) -> (Document, FindOptions) {
        let mut filter = after(filter, sort, key);
        if self.is_bounded {
            for (path, bound) in first_key_bound(sort, key) {
                // The cursor lies inside any range that the filter has on this key, so its bound is the tighter.
                match filter.get_document_mut(&path) {
                    Ok(range) => range.extend(bound.as_document().unwrap().clone()),
                    Err(_) => _ = filter.insert(path, bound),
                }
            }
        }
        (
            filter,
            FindOptions::builder().sort(sort.clone()).hint(self.is_hinted.then(|| index.clone())).build(),
        )
    }
}

pub fn index_of<O: Order>() -> Hint {
    Hint::Name(O::index().options.unwrap().name.unwrap())
}

/// The values of `row` at the paths of `sort`.
pub fn key(sort: &Document, row: &Document) -> Document {
    let at = |path: &str| {
        path.split('.')
            .fold(Bson::from(row), |value, name| value.as_document().unwrap().get(name).unwrap().clone())
    };
    sort.keys().map(|path| (path.clone(), at(path))).collect()
}

pub fn flipped(sort: &Document) -> Document {
    sort.iter().map(|(path, direction)| (path.clone(), (-direction.as_i32().unwrap()).into())).collect()
}

/// The textbook `$or` for the rows after `key`, beside the user's filter.
pub fn after(filter: &Document, sort: &Document, key: &Document) -> Document {
    let (mut branches, mut tied) = (Vec::new(), Document::new());
    for ((path, value), direction) in key.iter().zip(sort.values()) {
        let mut branch = tied.clone();
        branch.insert(path, doc! { if *direction == Bson::Int32(1) { "$gt" } else { "$lt" }: value });
        branches.push(branch);
        tied.insert(path, value);
    }
    let mut filter = filter.clone();
    if branches.len() == 1 {
        filter.extend(branches.remove(0));
    } else {
        filter.insert("$or", branches);
    }
    filter
}

/// A bound on the first key alone, which the server can use without taking the `$or` apart.
pub fn first_key_bound(sort: &Document, key: &Document) -> Document {
    let (path, value) = key.iter().next().unwrap();
    doc! { path: { if sort.get(path) == Some(&Bson::Int32(1)) { "$gte" } else { "$lte" }: value } }
}

/// Up to `limit` rows, in one round trip.
pub async fn read<T: DeserializeOwned + Send + Sync>(
    collection: &Collection<T>,
    filter: Document,
    mut options: FindOptions,
    limit: usize,
) -> Vec<T> {
    (options.limit, options.batch_size) = (Some(i64::try_from(limit).unwrap()), Some(limit as u32));
    collection.find(filter).with_options(options).await.unwrap().try_collect().await.unwrap()
}

/// One page. It reads a row more, to know whether there is a next.
pub async fn page<T: DeserializeOwned + Send + Sync>(
    collection: &Collection<T>,
    filter: Document,
    options: FindOptions,
    limit: usize,
) -> Vec<T> {
    let mut rows = read(collection, filter, options, limit + 1).await;
    rows.truncate(limit);
    rows
}
