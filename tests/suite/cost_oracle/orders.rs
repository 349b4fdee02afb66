//! Random orders.

use std::fmt::{self, Display};

use fastrand::Rng;

use super::rows::POSITIONAL_PATH;
use crate::common::*;
use crate::random_case::{Placed, placing};

/// An order, in the parts that a hand-written query needs.
pub struct OrderCase {
    pub prefix_path: Option<&'static str>,
    pub sort: Document,
    /// The keys that have a rank, or nulls at the other end.
    pub placed: Vec<(String, Placed)>,
    pub collation: Option<Collation>,
}

impl OrderCase {
    pub fn draw(random: &mut Rng) -> Self {
        let key_lists: &[&[&str]] = &[
            &[],
            &["created"],
            &["created"],
            &["kind"],
            &["title"],
            &["kind", "title"],
            &["score"],
            &["brand", "score"],
            &["due"],
            &["kind", "due"],
            &["created", "due"],
            &["due", "title"],
            &[POSITIONAL_PATH],
        ];
        let mut sort = doc! {};
        for path in pick(random, key_lists).iter().chain(&["_id"]) {
            sort.insert(*path, pick(random, &[1, -1]));
        }
        let mut placed = Vec::new();
        if let Ok(direction) = sort.get_i32("due")
            && random.bool()
        {
            placed
                .push(("due".to_owned(), if direction < 0 { Placed::NullsFirst } else { Placed::NullsLast }));
        }
        if sort.contains_key("kind") && random.bool() {
            placed.push(("kind".to_owned(), Placed::Rank(vec!["task".into(), "bug".into()])));
        }
        let has_text_key = ["kind", "title", "brand"].iter().any(|path| sort.contains_key(path));
        let collation = if has_text_key && random.u8(..3) == 0 { Some(blind()) } else { None };
        // One index cannot hold two arrays.
        let array_prefix = if sort.contains_key(POSITIONAL_PATH) { None } else { Some("tags") };
        let prefix_path = pick(random, &[None, None, Some("tenant"), Some("tenant"), array_prefix]);
        Self { prefix_path, sort, placed, collation }
    }

    pub fn build(&self) -> DynOrder {
        let builder = placing(DynOrder::builder(self.sort.clone()), &self.placed);
        builder.prefix(self.prefix_path).collation(self.collation.clone()).build().unwrap()
    }
}

impl Display for OrderCase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.sort)?;
        if let Some(path) = self.prefix_path {
            write!(formatter, ", prefix {path}")?;
        }
        for (path, placed) in &self.placed {
            write!(formatter, ", {path} {placed:?}")?;
        }
        if self.collation.is_some() {
            write!(formatter, ", collated")?;
        }
        Ok(())
    }
}
