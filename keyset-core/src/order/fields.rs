//! The constant description of a struct's stored fields.

use super::spec::NO_FIELD;

/// A struct whose stored fields are known. [Derive it](derive@crate::Fields) on a struct that holds
/// a nested key, or that rows are [projected](crate::PageQuery::project) to.
///
/// ```
/// #[derive(serde::Deserialize, keyset_core::Fields)]
/// struct Kartu {
///     judul_buku: String,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "the fields of `{Self}` are not known",
    note = "add `#[derive(Fields)]` to `{Self}`"
)]
pub trait Fields {
    #[doc(hidden)]
    const FIELDS: &'static [Field];
}

/// One field, as serde stores it.
#[derive(Debug)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Field {
    /// The Rust name.
    pub name: &'static str,
    /// The name that an insert writes.
    pub stored: &'static str,
    /// Every name that a read accepts.
    pub read_as: &'static [&'static str],
    /// How serde treats it.
    pub storage: Storage,
    /// Its type can be named from outside, through [`FieldAt`](super::generated::FieldAt).
    pub typed: bool,
    /// It is an array, a set or a map.
    pub many: bool,
    /// It is a string.
    pub text: bool,
    /// It is an `Option`.
    pub optional: bool,
    /// The fields of its type, if that derives `Fields`.
    pub inner: Option<&'static [Field]>,
}

/// How serde treats a field.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Storage {
    Plain,
    Flattened,
    Skipped,
    Aliased,
    SplitNamed,
}

/// The stored paths that deserialising `fields` reads, or `None` if it may read any.
pub(crate) fn paths(fields: &[Field]) -> Option<Vec<String>> {
    let mut found = Vec::new();
    for field in fields {
        let inner = field.inner.and_then(paths);
        if field.storage == Storage::Flattened {
            found.extend(inner?);
            continue;
        }
        for name in field.read_as {
            if name.contains('.') || name.starts_with('$') {
                return None;
            }
            match &inner {
                Some(inner) if !inner.is_empty() => {
                    found.extend(inner.iter().map(|path| format!("{name}.{path}")));
                    // An index cannot tell a missing struct from one of nulls, so it must not cover this.
                    found.extend(field.optional.then(|| format!("{name}.{NO_FIELD}")));
                }
                _ => found.push((*name).to_owned()),
            }
        }
    }
    Some(found)
}
