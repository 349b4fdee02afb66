//! Asks the compiler about a field's type, which a macro knows only by its spelling.
//!
//! `Probe::<T>::VALUES` finds an inherent constant if `T` meets that impl's bound, and otherwise the
//! one in [`Unprobed`]. So aliases are seen through, and foreign types need implement nothing.

#![allow(missing_docs, clippy::must_use_candidate, clippy::unused_self)]

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use mongodb::bson::{RawDocument, RawDocumentBuf};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fields::{Field, Fields};
use crate::bson::codec;

/// Reads a stored row as its struct, and gives what an insert of that struct would store.
pub type RoundTrip = fn(&RawDocument) -> Option<RawDocumentBuf>;

pub struct Probe<T: ?Sized>(PhantomData<T>);

pub trait Unprobed {
    const VALUES: One = One;
    const COMPARED: Exactly = Exactly;
    const INNER: Option<&'static [Field]> = None;
    const OPTIONAL: bool = false;
    const ROUND_TRIP: Option<RoundTrip> = None;
}

impl<T: ?Sized> Unprobed for Probe<T> {}

impl<T: Collection + ?Sized> Probe<T> {
    pub const VALUES: Many = Many;
}

impl<T: Text + ?Sized> Probe<T> {
    pub const COMPARED: AsText = AsText;
}

impl<T: Nested> Probe<T> {
    pub const INNER: Option<&'static [Field]> = Some(T::FIELDS);
}

impl<T> Probe<Option<T>> {
    pub const OPTIONAL: bool = true;
}

impl<T: Serialize + DeserializeOwned> Probe<T> {
    pub const ROUND_TRIP: Option<RoundTrip> = Some(|row| codec::encode(&codec::decode::<T>(row)?).ok());
}

pub trait Collection {}
pub trait Text {}

/// Stops at `Box`, so the description of a recursive type has no cycle.
pub trait Nested {
    const FIELDS: &'static [Field];
}

impl<T: Fields> Nested for T {
    const FIELDS: &'static [Field] = T::FIELDS;
}

impl<T: Fields> Nested for Option<T> {
    const FIELDS: &'static [Field] = T::FIELDS;
}

impl<T> Collection for [T] {}
impl<T, const N: usize> Collection for [T; N] {}
impl<A, B> Collection for (A, B) {}
impl<A, B, C> Collection for (A, B, C) {}
impl<T> Collection for Vec<T> {}
impl<T> Collection for VecDeque<T> {}
impl<T> Collection for LinkedList<T> {}
impl<T> Collection for BinaryHeap<T> {}
impl<T> Collection for BTreeSet<T> {}
impl<T, S> Collection for HashSet<T, S> {}
impl<K, V> Collection for BTreeMap<K, V> {}
impl<K, V, S> Collection for HashMap<K, V, S> {}
impl Text for str {}
impl Text for String {}

macro_rules! through_wrappers {
    ($($kind:ident),*) => {$(
        impl<T: $kind> $kind for Option<T> {}
        impl<T: $kind + ?Sized> $kind for &T {}
        impl<T: $kind + ?Sized> $kind for Box<T> {}
        impl<T: $kind + ?Sized> $kind for Rc<T> {}
        impl<T: $kind + ?Sized> $kind for Arc<T> {}
        impl<T: $kind + ToOwned + ?Sized> $kind for Cow<'_, T> {}
    )*};
}

through_wrappers!(Collection, Text);

macro_rules! answers {
    ($question:ident: $no:ident, $yes:ident) => {
        pub struct $no;
        pub struct $yes;

        impl $no {
            pub const fn $question(&self) -> bool {
                false
            }
        }

        impl $yes {
            pub const fn $question(&self) -> bool {
                true
            }
        }
    };
}

answers!(are_many: One, Many);
answers!(is_text: Exactly, AsText);

#[diagnostic::on_unimplemented(
    message = "a key must be one value, and this field is an array, a set or a map",
    label = "such a row has no single place in the order",
    note = "store the value to sort by in a field of its own, and use that as the key"
)]
pub trait SingleValue {}

#[diagnostic::do_not_recommend]
impl SingleValue for One {}

pub fn key(_: impl SingleValue) {}

#[diagnostic::on_unimplemented(
    message = "a text `_id` is no tiebreaker under a collation",
    label = "different ids, such as \"a\" and \"A\", can compare as equal",
    note = "add `unique = true`, so that a unique index with this collation covers the keys"
)]
pub trait Tiebreaker {}

#[diagnostic::do_not_recommend]
impl Tiebreaker for Exactly {}

pub fn tiebreaker(_: impl Tiebreaker) {}
