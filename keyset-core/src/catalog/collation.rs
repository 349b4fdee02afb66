//! Compares a collation as an order declares it with one as the server lists it.

use mongodb::bson::{Document, doc};

/// Whether `listed`, which has every option, is what the options `declared` resolve to. `None` is the simple
/// collation. `has_locale_defaults` says that the other options of `listed` are known to be its locale's defaults.
pub(super) fn resolves_to(
    declared: Option<&Document>,
    listed: Option<&Document>,
    has_locale_defaults: impl Fn() -> bool,
) -> bool {
    let (Some(declared), Some(listed)) = (declared, listed) else {
        return declared.is_none() && listed.is_none();
    };
    let is_listed = |(option, value)| listed.get(option) == Some(value);
    let has_known_defaults = || {
        let defaults = get_defaults(declared.get_str("locale").unwrap_or_default());
        defaults
            .iter()
            .all(|(option, value)| declared.contains_key(option) || listed.get(option) == Some(value))
    };
    declared.iter().all(is_listed) && (has_known_defaults() || has_locale_defaults())
}

/// The default value of each option in `locale`.
fn get_defaults(locale: &str) -> Document {
    const NORMALIZING: [&str; 23] = [
        "as", "bn", "el", "fa", "gu", "he", "hi", "ig", "km", "kn", "kok", "mr", "my", "or", "pa", "ps",
        "si", "ta", "te", "th", "vi", "yi", "yo",
    ];
    let language = locale.split(['_', '@']).next().unwrap_or(locale);
    doc! {
        "strength": 3,
        "caseLevel": false,
        "caseFirst": if matches!(language, "da" | "mt") { "upper" } else { "off" },
        "numericOrdering": false,
        "alternate": if language == "th" { "shifted" } else { "non-ignorable" },
        "maxVariable": "punct",
        "normalization": NORMALIZING.contains(&language),
        "backwards": locale == "fr_CA",
    }
}
