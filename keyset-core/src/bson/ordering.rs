//! Compares BSON values as the server does, wherever that can be done without the server.
//!
//! A result is either exact or `None`. It is `None` for different strings under a collation, and for a few rare
//! pairs, such as a decimal and a double that are almost equal.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};

use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, Document};

/// A type's rank in the server's sort order. Values of equal rank, such as all numbers, compare by value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum TypeOrder {
    MinKey,
    Undefined,
    Null,
    Number,
    Text,
    Document,
    Array,
    Binary,
    ObjectId,
    Boolean,
    Date,
    Timestamp,
    Regex,
    DbPointer,
    Code,
    CodeWithScope,
    MaxKey,
}

impl TypeOrder {
    pub(crate) fn of(value: &Bson) -> Self {
        match value {
            Bson::MinKey => Self::MinKey,
            Bson::Undefined => Self::Undefined,
            Bson::Null => Self::Null,
            Bson::Int32(_) | Bson::Int64(_) | Bson::Double(_) | Bson::Decimal128(_) => Self::Number,
            Bson::String(_) | Bson::Symbol(_) => Self::Text,
            Bson::Document(_) => Self::Document,
            Bson::Array(_) => Self::Array,
            Bson::Binary(_) => Self::Binary,
            Bson::ObjectId(_) => Self::ObjectId,
            Bson::Boolean(_) => Self::Boolean,
            Bson::DateTime(_) => Self::Date,
            Bson::Timestamp(_) => Self::Timestamp,
            Bson::RegularExpression(_) => Self::Regex,
            Bson::DbPointer(_) => Self::DbPointer,
            Bson::JavaScriptCode(_) => Self::Code,
            Bson::JavaScriptCodeWithScope(_) => Self::CodeWithScope,
            Bson::MaxKey => Self::MaxKey,
        }
    }
}

/// The first of `results` that is not `Equal`.
pub(crate) fn find_first_difference(mut results: impl Iterator<Item = Option<Ordering>>) -> Option<Ordering> {
    results.find(|order| *order != Some(Ordering::Equal)).unwrap_or(Some(Ordering::Equal))
}

pub(crate) fn compare(a: &Bson, b: &Bson, collated: bool) -> Option<Ordering> {
    match (a, b) {
        _ if TypeOrder::of(a) != TypeOrder::of(b) => Some(TypeOrder::of(a).cmp(&TypeOrder::of(b))),
        _ if TypeOrder::of(a) == TypeOrder::Number => compare_numbers(a, b),
        (Bson::String(a) | Bson::Symbol(a), Bson::String(b) | Bson::Symbol(b)) => {
            (!collated || a == b).then(|| a.cmp(b))
        }
        (Bson::Document(a), Bson::Document(b)) => compare_documents(a, b, collated),
        (Bson::Array(a), Bson::Array(b)) => {
            let items = a.iter().zip(b).map(|(a, b)| compare(a, b, collated));
            find_first_difference(items.chain([Some(a.len().cmp(&b.len()))]))
        }
        (Bson::Binary(a), Bson::Binary(b)) => Some(get_binary_sort_key(a).cmp(&get_binary_sort_key(b))),
        (Bson::ObjectId(a), Bson::ObjectId(b)) => Some(a.bytes().cmp(&b.bytes())),
        (Bson::Boolean(a), Bson::Boolean(b)) => Some(a.cmp(b)),
        (Bson::DateTime(a), Bson::DateTime(b)) => Some(a.cmp(b)),
        (Bson::Timestamp(a), Bson::Timestamp(b)) => Some((a.time, a.increment).cmp(&(b.time, b.increment))),
        (Bson::JavaScriptCode(a), Bson::JavaScriptCode(b)) => Some(a.cmp(b)),
        (Bson::JavaScriptCodeWithScope(a), Bson::JavaScriptCodeWithScope(b)) if a.code == b.code => {
            compare_documents(&a.scope, &b.scope, false)
        }
        _ => (a == b).then_some(Ordering::Equal),
    }
}

/// Field by field: the rank of the value, then the name, then the value.
fn compare_documents(a: &Document, b: &Document, collated: bool) -> Option<Ordering> {
    let fields = a.iter().zip(b).flat_map(|((a_name, a), (b_name, b))| {
        [Some((TypeOrder::of(a), a_name).cmp(&(TypeOrder::of(b), b_name))), compare(a, b, collated)]
    });
    find_first_difference(fields.chain([Some(a.len().cmp(&b.len()))]))
}

/// The old subtype stores its length a second time, inside the data.
fn get_binary_sort_key(binary: &Binary) -> (usize, u8, &[u8]) {
    let extra = if binary.subtype == BinarySubtype::BinaryOld { 4 } else { 0 };
    (binary.bytes.len() + extra, binary.subtype.into(), &binary.bytes)
}

/// Rounding to a double keeps any two numbers in order, or makes them equal.
fn compare_numbers(a: &Bson, b: &Bson) -> Option<Ordering> {
    if let (Bson::Int64(a), Bson::Int64(b)) = (a, b) {
        return Some(a.cmp(b));
    }
    let (x, x_is_exact) = to_double(a)?;
    let (y, y_is_exact) = to_double(b)?;
    match x.partial_cmp(&y) {
        // NaN is below every other number, and equal to itself.
        None => Some(y.is_nan().cmp(&x.is_nan())),
        Some(Ordering::Equal) => (x_is_exact && y_is_exact || a == b).then_some(Ordering::Equal),
        unequal => unequal,
    }
}

/// The nearest double, and whether the conversion is known to be exact.
#[allow(clippy::cast_precision_loss, reason = "the flag reports the loss")]
pub(crate) fn to_double(number: &Bson) -> Option<(f64, bool)> {
    match *number {
        Bson::Int32(number) => Some((number.into(), true)),
        Bson::Int64(number) => Some((number as f64, number.unsigned_abs() <= 1 << 53)),
        Bson::Double(number) => Some((number, true)),
        // A signalling NaN is written `sNaN`, which does not parse.
        Bson::Decimal128(number) => Some((number.to_string().parse().unwrap_or(f64::NAN), false)),
        _ => None,
    }
}

/// Whether `a` and `b` are known to be equal under any collation, as `1` and `1.0` are.
pub(crate) fn are_equal(a: &Bson, b: &Bson) -> bool {
    compare(a, b, false) == Some(Ordering::Equal)
        || to_exact_integer(a).is_some_and(|a| to_exact_integer(b) == Some(a))
}

/// A hash that is equal for values that the server compares as equal. If `collated`, all strings hash equally.
pub(crate) fn hash<'a>(values: impl IntoIterator<Item = &'a Bson>, collated: bool) -> u64 {
    let mut state = DefaultHasher::new();
    for value in values {
        TypeOrder::of(value).hash(&mut state);
        match value {
            Bson::String(text) | Bson::Symbol(text) if !collated => text.hash(&mut state),
            Bson::Document(fields) => hash(fields.values(), collated).hash(&mut state),
            Bson::Array(items) => hash(items, collated).hash(&mut state),
            Bson::Binary(binary) => binary.bytes.hash(&mut state),
            Bson::ObjectId(id) => id.hash(&mut state),
            Bson::Boolean(flag) => flag.hash(&mut state),
            Bson::DateTime(time) => time.hash(&mut state),
            Bson::Timestamp(time) => time.hash(&mut state),
            _ => match (to_exact_integer(value), to_double(value)) {
                (Some(number), _) => number.hash(&mut state),
                (None, Some((number, _))) if !number.is_nan() => number.to_bits().hash(&mut state),
                _ => {}
            },
        }
    }
    state.finish()
}

/// The value of a number of any type, if that is an `i64`.
pub(crate) fn to_exact_integer(number: &Bson) -> Option<i64> {
    let digits = match *number {
        Bson::Int32(number) => return Some(number.into()),
        Bson::Int64(number) => return Some(number),
        Bson::Double(number) if number.fract() == 0.0 => format!("{number:.0}"),
        // It is written as "12", "12.00" or "1.2E+3".
        Bson::Decimal128(number) => {
            let text = number.to_string();
            let (mantissa, exponent) = text.split_once('E').unwrap_or((&text, "0"));
            let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
            let fraction = fraction.trim_end_matches('0');
            let exponent: usize = exponent.parse().ok()?;
            if fraction.len() > exponent {
                return None;
            }
            format!("{whole}{fraction:0<exponent$}")
        }
        _ => return None,
    };
    digits.parse().ok()
}

pub(crate) fn is_nan(value: &Bson) -> bool {
    to_double(value).is_some_and(|(number, _)| number.is_nan())
}

/// Whether `value`, or any value nested in it, satisfies `predicate`.
fn contains_match(value: &Bson, predicate: fn(&Bson) -> bool) -> bool {
    match value {
        Bson::Document(fields) => fields.values().any(|value| contains_match(value, predicate)),
        Bson::Array(items) => items.iter().any(|value| contains_match(value, predicate)),
        _ => predicate(value),
    }
}

/// Whether a collation could change how `value` compares.
pub(crate) fn contains_text(value: &Bson) -> bool {
    contains_match(value, |value| TypeOrder::of(value) == TypeOrder::Text)
}

/// Under a collation, the server cannot index a symbol, and its sort and match comparisons of one disagree.
pub(crate) fn contains_symbol(value: &Bson) -> bool {
    contains_match(value, |value| matches!(value, Bson::Symbol(_)))
}

/// The server tests a comparison with such a value on the document, and fails on a `$not` of one.
pub(crate) fn needs_document(value: &Bson) -> bool {
    matches!(value, Bson::Symbol(_) | Bson::DbPointer(_))
}

/// Whether an index holds `value` as itself, and equality with it matches nothing else.
pub(crate) fn is_plain(value: &Bson) -> bool {
    use Bson::{Array, MaxKey, MinKey, Null, RegularExpression, Undefined};
    !matches!(value, Null | Undefined | Array(_) | RegularExpression(_) | MinKey | MaxKey)
        && !needs_document(value)
}

/// Whether `$gt` and `$lt` mean "beyond, within this type" for `value`.
pub(crate) fn has_range(value: &Bson) -> bool {
    !matches!(value, Bson::Null | Bson::MinKey | Bson::MaxKey) && !is_nan(value)
}

/// Whether one `$gte` and one `$lte` match all the values between `a` and `b`.
pub(crate) fn have_common_range(a: &Bson, b: &Bson) -> bool {
    TypeOrder::of(a) == TypeOrder::of(b) && has_range(a) && has_range(b)
}
