//! The bounds of each BSON type in the server's sort order, and the values adjacent to a value.

use mongodb::bson::oid::ObjectId;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, DateTime, Document, Timestamp};

use crate::bson::ordering::{TypeOrder, is_nan};

/// The half-open range `[start, end)` of the type of `value`. `$gt` and `$lt` match only values in that range (type
/// bracketing). `None` for rare types.
pub(crate) fn get_type_bracket(value: &Bson) -> Option<[Bson; 2]> {
    // NaN sorts below every other number, and no range of numbers matches it.
    let lowest = |type_order| match type_order {
        TypeOrder::Number => f64::NEG_INFINITY.into(),
        TypeOrder::Text => "".into(),
        TypeOrder::Document => Document::new().into(),
        TypeOrder::Binary => Binary { subtype: BinarySubtype::Generic, bytes: Vec::new() }.into(),
        TypeOrder::ObjectId => ObjectId::from_bytes([0; 12]).into(),
        TypeOrder::Boolean => false.into(),
        TypeOrder::Date => DateTime::MIN.into(),
        _ => Timestamp { time: 0, increment: 0 }.into(),
    };
    let next = match TypeOrder::of(value) {
        TypeOrder::Number if !is_nan(value) => TypeOrder::Text,
        TypeOrder::Text => TypeOrder::Document,
        TypeOrder::Document => TypeOrder::Binary,
        TypeOrder::Binary => TypeOrder::ObjectId,
        TypeOrder::ObjectId => TypeOrder::Boolean,
        TypeOrder::Boolean => TypeOrder::Date,
        TypeOrder::Date => TypeOrder::Timestamp,
        _ => return None,
    };
    Some([TypeOrder::of(value), next].map(lowest))
}

/// The highest or lowest value of the type of `value`, if that is a date, an `ObjectId` or a timestamp.
pub(crate) fn get_extreme(value: &Bson, is_highest: bool) -> Option<Bson> {
    let limit = if is_highest { u32::MAX } else { 0 };
    Some(match value {
        Bson::DateTime(_) => if is_highest { DateTime::MAX } else { DateTime::MIN }.into(),
        Bson::ObjectId(_) => ObjectId::from_bytes([limit.to_le_bytes()[0]; 12]).into(),
        Bson::Timestamp(_) => Timestamp { time: limit, increment: limit }.into(),
        _ => return None,
    })
}

/// The `$type` names of the types above `type_order`, or below it. Null, undefined and array are
/// left out, because naming them makes the server fetch each document.
pub(crate) fn get_type_names_beyond(type_order: TypeOrder, is_above: bool) -> Vec<&'static str> {
    const NAMES: [(TypeOrder, &str); 15] = [
        (TypeOrder::MinKey, "minKey"),
        (TypeOrder::Number, "number"),
        (TypeOrder::Text, "string"),
        (TypeOrder::Text, "symbol"),
        (TypeOrder::Document, "object"),
        (TypeOrder::Binary, "binData"),
        (TypeOrder::ObjectId, "objectId"),
        (TypeOrder::Boolean, "bool"),
        (TypeOrder::Date, "date"),
        (TypeOrder::Timestamp, "timestamp"),
        (TypeOrder::Regex, "regex"),
        (TypeOrder::DbPointer, "dbPointer"),
        (TypeOrder::Code, "javascript"),
        (TypeOrder::CodeWithScope, "javascriptWithScope"),
        (TypeOrder::MaxKey, "maxKey"),
    ];
    let is_beyond = |other: TypeOrder| if is_above { other > type_order } else { other < type_order };
    NAMES.into_iter().filter(|(other, _)| is_beyond(*other)).map(|(_, name)| name).collect()
}

/// The successor or predecessor of `value`: no BSON value sorts between the two.
pub(crate) fn get_adjacent_value(value: &Bson, is_above: bool, is_collated: bool) -> Option<Bson> {
    Some(match value {
        Bson::Null if is_above => f64::NAN.into(),
        Bson::Int32(number) => get_adjacent_decimal((*number).into(), is_above)?,
        Bson::Int64(number) => get_adjacent_decimal(*number, is_above)?,
        Bson::DateTime(time) => {
            DateTime::from_millis(time.timestamp_millis().checked_add(if is_above { 1 } else { -1 })?).into()
        }
        Bson::String(text) if is_above && !is_collated => format!("{text}\0").into(),
        Bson::ObjectId(id) => {
            let mut bytes = id.bytes();
            increment_or_decrement(&mut bytes, is_above)?;
            ObjectId::from_bytes(bytes).into()
        }
        Bson::Binary(binary) => {
            let mut binary = binary.clone();
            increment_or_decrement(&mut binary.bytes, is_above)?;
            binary.into()
        }
        _ => return None,
    })
}

/// A string less than `text`. Only strings that contain `char::MAX` sort between the two.
pub(crate) fn get_string_predecessor(text: &str) -> Option<String> {
    let mut characters = text.chars();
    let previous = ('\0'..characters.next_back()?).next_back()?;
    Some(characters.chain([previous, char::MAX]).collect())
}

/// Numbers of all types share one order, so what follows 5 is not 6 but the 34-digit 5.00…01.
fn get_adjacent_decimal(number: i64, is_above: bool) -> Option<Bson> {
    let step = if is_above { 1 } else { -1 };
    let text = if number == 0 {
        format!("{step}E-6176")
    } else {
        let scaled = |scale: u32| i128::from(number) * 10_i128.pow(scale) + step;
        let scale = 34 - number.unsigned_abs().ilog10();
        let scale = if scaled(scale).abs() < 10_i128.pow(34) { scale } else { scale - 1 };
        format!("{}E-{scale}", scaled(scale))
    };
    text.parse().ok().map(Bson::Decimal128)
}

/// Adds or subtracts 1 on a big-endian integer. `None` on overflow.
fn increment_or_decrement(bytes: &mut [u8], is_increment: bool) -> Option<()> {
    for byte in bytes.iter_mut().rev() {
        let (result, has_overflowed) =
            if is_increment { byte.overflowing_add(1) } else { byte.overflowing_sub(1) };
        *byte = result;
        if !has_overflowed {
            return Some(());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adjacent_decimal_uses_all_34_digits() {
        let text = |number, is_above| get_adjacent_decimal(number, is_above).unwrap().to_string();
        assert_eq!(text(5, true), format!("5.{}1", "0".repeat(32)));
        assert_eq!(text(10, false), format!("9.{}", "9".repeat(33)));
        assert_eq!(text(-10, true), format!("-9.{}", "9".repeat(33)));
        assert_eq!(text(i64::MIN, false), "-9223372036854775808.000000000000001");
        assert_eq!(text(0, false), "-1E-6176");
    }
}
