//! Regular expressions that compare text by its bytes. A regular expression ignores a command's collation.

use std::fmt::Write;

/// The most characters in the bound of a range. Each takes up to 40 bytes of a pattern, and the server rejects a
/// pattern of 16 KiB.
pub(crate) const MAX_BOUND_LENGTH: usize = 256;

/// A pattern for `text` itself.
pub(crate) fn escape(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_ascii_control() {
            // Writing to a `String` cannot fail.
            let _ = write!(pattern, r"\x{:02x}", u32::from(character));
        } else {
            if character.is_ascii_punctuation() {
                pattern.push('\\');
            }
            pattern.push(character);
        }
    }
    pattern
}

/// A pattern for the texts that pass `{ operator: bound }` under the simple collation. `operator` is `$gt`, `$gte`,
/// `$lt` or `$lte`.
///
/// UTF-8 bytes sort as code points do. So each character of `bound` either matches, or decides the comparison, and
/// `(*ACCEPT)` then ends the match. Nested groups would do the same, but the server limits their depth.
pub(crate) fn build_range_pattern(operator: &str, bound: &str) -> String {
    let mut pattern = String::from(r"\A");
    for character in bound.chars() {
        let character = escape(character.encode_utf8(&mut [0; 4]));
        let _ = if operator.starts_with("$g") {
            write!(pattern, r"(?:{character}|[^\x00-{character}](*ACCEPT))")
        } else {
            write!(pattern, r"(?:{character}|(?![{character}-\x{{10ffff}}])(*ACCEPT))")
        };
    }
    // The text begins with all of `bound`.
    pattern.push_str(match operator {
        "$gte" => "",
        "$gt" => r"[\s\S]",
        "$lte" => r"\z",
        _ => "(*FAIL)",
    });
    pattern
}
