//! The paging parameters of a web request.

use std::fmt;
use std::num::IntErrorKind;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// The paging parameters that a client sends, from a query string or JSON. Give it to
/// [`PageQuery::request`](crate::PageQuery::request), which checks the values.
///
/// An empty parameter counts as absent. It can be flattened into your own parameters, and with the `axum`
/// feature it is an extractor. To build one, start from `PageRequest::default()`.
///
/// ```
/// # keyset_core::__example!();
/// #[derive(serde::Deserialize)]
/// struct Params {
///     #[serde(default)]
///     sort: PenjualanSort,
///     #[serde(flatten)]
///     page: PageRequest,
/// }
///
/// let params: Params = serde_json::from_str(r#"{ "sort": "-terbaru", "limit": "50" }"#)?;
/// assert_eq!(params.page.limit, Some(50));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PageRequest {
    /// A page's `next` or `previous`.
    #[serde(deserialize_with = "deserialize_cursor", skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// The page size.
    #[serde(deserialize_with = "deserialize_limit", skip_serializing_if = "Option::is_none")]
    pub limit: Option<i64>,
    /// How many pages to skip, in the cursor's direction. A client may write `skipPages`.
    #[serde(
        alias = "skipPages",
        deserialize_with = "deserialize_skip_pages",
        skip_serializing_if = "Option::is_none"
    )]
    pub skip_pages: Option<i64>,
    /// Start from the last page, if there is no cursor.
    #[serde(deserialize_with = "deserialize_last", skip_serializing_if = "std::ops::Not::not")]
    pub last: bool,
}

impl PageRequest {
    /// Sets `cursor`.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let request = PageRequest::default().with_cursor("token");
    /// assert_eq!(request.cursor.as_deref(), Some("token"));
    /// ```
    #[must_use]
    pub fn with_cursor(self, cursor: impl Into<String>) -> Self {
        Self { cursor: Some(cursor.into()), ..self }
    }

    /// Sets `limit`.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let request = PageRequest::default().with_limit(50);
    /// assert_eq!(request.limit, Some(50));
    /// ```
    #[must_use]
    pub fn with_limit(self, limit: i64) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Sets `skip_pages`.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let request = PageRequest::default().with_skip_pages(2);
    /// assert_eq!(request.skip_pages, Some(2));
    /// ```
    #[must_use]
    pub fn with_skip_pages(self, skip_pages: i64) -> Self {
        Self { skip_pages: Some(skip_pages), ..self }
    }

    /// Sets `last`.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let request = PageRequest::default().with_last(true);
    /// assert!(request.last);
    /// ```
    #[must_use]
    pub fn with_last(self, last: bool) -> Self {
        Self { last, ..self }
    }
}

fn deserialize_cursor<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Parameter("cursor", "a token").read(deserializer, |text| Some(text.to_owned()))
}

fn deserialize_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Parameter("limit", "a whole number").read(deserializer, parse_integer)
}

fn deserialize_skip_pages<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Parameter("skip_pages", "a whole number").read(deserializer, parse_integer)
}

fn deserialize_last<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let parse_flag = |text: &str| match text.to_ascii_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    };
    Ok(Parameter("last", "`true` or `false`").read(deserializer, parse_flag)?.unwrap_or(false))
}

/// Saturates, so that a huge number gets the same message as any other that is out of range.
fn parse_integer(text: &str) -> Option<i64> {
    match text.parse().map_err(|error: std::num::ParseIntError| *error.kind()) {
        Ok(number) => Some(number),
        Err(IntErrorKind::PosOverflow) => Some(i64::MAX),
        Err(IntErrorKind::NegOverflow) => Some(i64::MIN),
        Err(_) => None,
    }
}

/// A parameter's name and its expected form. It reads any scalar as text, because under `flatten` a
/// query string's numbers arrive as strings, and serde's errors lose the name.
#[derive(Clone, Copy)]
struct Parameter(&'static str, &'static str);

impl Parameter {
    fn read<'de, D: Deserializer<'de>, T>(
        self,
        deserializer: D,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, D::Error> {
        match deserializer.deserialize_any(self)?.trim() {
            "" => Ok(None),
            text => parse(text)
                .map(Some)
                .ok_or_else(|| de::Error::custom(format!("`{}` must be {}", self.0, self.1))),
        }
    }
}

macro_rules! as_text {
    ($($method:ident: $ty:ty),*) => {$(
        fn $method<E>(self, value: $ty) -> Result<String, E> {
            Ok(value.to_string())
        }
    )*};
}

impl Visitor<'_> for Parameter {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` to be {}", self.0, self.1)
    }

    as_text!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<String, E> {
        Ok(String::new())
    }
}
