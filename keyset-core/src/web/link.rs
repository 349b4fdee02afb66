//! The `Link` header of RFC 8288.

use std::fmt::Display;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::page::Page;

/// The ASCII characters that no URI may hold, and two that naive parsers split the header at.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}')
    .add(b',')
    .add(b';');

/// The parameters of a [`PageRequest`](crate::PageRequest) that say which page is wanted.
const POSITIONAL: [&str; 4] = ["cursor", "skip_pages", "skipPages", "last"];

impl<T, O> Page<T, O> {
    /// The value of a `Link` header, with `next` and `last` if a row follows, and `prev` and `first` if one
    /// precedes. It is `None` for the only page.
    ///
    /// `uri` is the address that was asked for, whole or from its path on. The links keep its other parameters, and
    /// name their pages as a [`PageRequest`](crate::PageRequest) does.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let page = sales.page().limit(4).await?;
    /// let (header, next) = (page.link_header("/sales?limit=4").unwrap(), page.next.unwrap());
    /// assert_eq!(header, format!(r#"</sales?limit=4&cursor={next}>; rel="next", </sales?limit=4&last=true>; rel="last""#));
    /// # });
    /// ```
    #[must_use]
    pub fn link_header(&self, uri: impl Display) -> Option<String> {
        let uri = uri.to_string();
        let uri = uri.split_once('#').map_or(&*uri, |(uri, _)| uri);
        let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
        // A path with two slashes in front would name another host.
        let path = if path.starts_with("//") { format!("/.{path}") } else { path.to_owned() };
        let is_kept = |pair: &&str| {
            let name = pair.split_once('=').map_or(*pair, |(name, _)| name);
            !pair.is_empty() && !POSITIONAL.contains(&&*percent_decode_str(name).decode_utf8_lossy())
        };
        let link = |relation: &str, position: Option<&str>| {
            let query = query.split('&').filter(is_kept).chain(position).collect::<Vec<_>>().join("&");
            let target = format!("{path}?{query}");
            let target = target
                .strip_suffix('?')
                .filter(|path| query.is_empty() && !path.is_empty())
                .unwrap_or(&target);
            format!(r#"<{}>; rel="{relation}""#, utf8_percent_encode(target, ESCAPED))
        };
        let mut links = Vec::new();
        if let Some(next) = &self.next {
            links.extend([link("next", Some(&format!("cursor={next}"))), link("last", Some("last=true"))]);
        }
        if let Some(previous) = &self.previous {
            links.extend([link("prev", Some(&format!("cursor={previous}"))), link("first", None)]);
        }
        (!links.is_empty()).then(|| links.join(", "))
    }
}
