//! The setters that pages, scans and feeds have in common.

/// The doc example of a setter. `$start` is the pager's method that creates the builder, and `$calls` follows its name.
/// If the builder has a `$read` expression, the example runs it to get `rows`, and then asserts `$assertion`.
macro_rules! example {
    ([$start:literal, $read:literal], $calls:literal, $assertion:literal) => {
        concat!(
            "```\n# keyset_core::__example!(run |sales| {\n",
            concat!("let query = sales.", $start, $calls, ";\n"),
            concat!("let rows: Vec<_> = ", $read, ";\n"),
            concat!($assertion, ";\n# });\n```"),
        )
    };
    ([$start:literal $(, $read:literal)?], $calls:literal $(, $assertion:literal)?) => {
        concat!(
            "```\n# keyset_core::__example!(|sales| {\nlet query = sales.",
            $start,
            $calls,
            ";\n# });\n```"
        )
    };
}

/// Generates the setters that several builders share. The builder has a field `query`. `$builder` is the first argument
/// of [`example`].
macro_rules! setters {
    ($builder:tt: $($setter:ident),*) => { $(setters!(@$setter $builder);)* };
    (@filter $builder:tt) => {
        /// Keeps only the rows that match. Given twice, both apply.
        ///
        /// An order's collation does not change which rows match; see
        /// [`collate_filter`](Self::collate_filter).
        ///
        #[doc = example!($builder, r#"().filter(doc! { "kota": "Bandung" })"#, "assert_eq!(rows.len(), 3)")]
        pub fn filter(mut self, filter: mongodb::bson::Document) -> Self {
            self.query.selection.restrict(filter);
            self
        }
    };
    (@collate_filter $builder:tt) => {
        /// Has the filter, and any stages, compare text under the order's collation.
        ///
        /// Without this, equality, `$in`, `$ne`, `$nin` and ranges match as they would with no such collation,
        /// and any other comparison of text is rejected.
        /// With it, a case-blind order makes every test case-blind, that of a tenant's name too. It never
        /// applies to a [pin](crate::Pager::pinned).
        ///
        #[doc = example!($builder, r#"_by(PerJudul).filter(doc! { "kota": "BANDUNG" }).collate_filter()"#, "assert_eq!(rows.len(), 3)")]
        pub fn collate_filter(mut self) -> Self {
            self.query.selection.collate_filter = true;
            self
        }
    };
    (@reversed $builder:tt) => {
        /// Reverses the order. The same index serves it, and its cursors work only in this direction.
        ///
        #[doc = example!($builder, "().reversed()", "assert_eq!(rows[0]._id, 12)")]
        pub fn reversed(mut self) -> Self {
            self.query.reverse();
            self
        }
    };
    (@snapshot $builder:tt) => {
        /// Reads the collection as it was at one cluster time, which the cursors carry on to later reads.
        ///
        /// It needs a replica set. The server keeps five minutes of history by default; after that
        /// the error [is expired](crate::Error::is_expired). A page takes such a cursor back as text
        /// only if its pager has a [secret](crate::Pager::secret), so that no client can choose the
        /// snapshot time.
        ///
        #[doc = example!($builder, "().snapshot()", "assert_eq!(rows.len(), 12)")]
        pub fn snapshot(mut self) -> Self {
            self.query.binding.snapshot = $crate::token::binding::Snapshot::Requested;
            self
        }
    };
    (@hint $builder:tt) => {
        /// Forces an index. A partial or sparse one is rejected unless the filter implies its condition.
        ///
        #[doc = example!($builder, r#"().hint(mongodb::options::Hint::Name("_id_".into()))"#, "assert_eq!(rows.len(), 12)")]
        pub fn hint(mut self, hint: mongodb::options::Hint) -> Self {
            self.query.selection.hint = Some(hint);
            self
        }
    };
    (@max_time $builder:tt) => {
        /// Sets the time limit for a whole page, or for each batch of a scan or a feed. Prefer it to dropping the future.
        ///
        #[doc = example!($builder, "().max_time(std::time::Duration::from_secs(2))", "assert_eq!(rows.len(), 12)")]
        pub fn max_time(mut self, max_time: std::time::Duration) -> Self {
            // The server takes whole milliseconds in 32 bits, and 0 for no limit.
            let [min, max] = [1, i32::MAX as u64].map(std::time::Duration::from_millis);
self.query.options.max_time = Some(max_time.clamp(min, max));
            self
        }
    };
    (@on_undecodable $builder:tt) => {
        /// Skips each row that does not decode, and calls `handler` with its error, which names the row.
        /// Without this, such a row ends the stream.
        ///
        #[doc = example!($builder, r#"().on_undecodable(|error| eprintln!("skipped: {error}"))"#, "assert_eq!(rows.len(), 12)")]
        pub fn on_undecodable(mut self, handler: impl Fn($crate::Error) + Send + Sync + 'static) -> Self {
            self.query.on_undecodable = Some($crate::query::DecodeErrorHandler(std::sync::Arc::new(handler)));
            self
        }
    };
    (@comment $builder:tt) => {
        /// Labels the queries in the server's log and profiler.
        ///
        #[doc = example!($builder, r#"().comment("sales report")"#, "assert_eq!(rows.len(), 12)")]
        pub fn comment(mut self, comment: impl Into<mongodb::bson::Bson>) -> Self {
            self.query.options.comment = Some(comment.into());
            self
        }
    };
}

pub(super) use {example, setters};
