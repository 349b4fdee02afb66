//! How many rows of a range a scan returns, and in what form.

use std::fmt;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ScanLimits {
    pub(crate) skip: u32,
    pub(crate) limit: Option<u32>,
    /// Rows in each reply, for a scan with no `limit`.
    pub(crate) batch_size: Option<u32>,
    pub(crate) mode: ScanMode,
    /// The caller accepts a `skip` that the server miscounts, so it is not validated.
    pub(crate) is_skip_approximate: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum ScanMode {
    #[default]
    Ordered,
    /// Any rows of the range, in any order.
    Unordered,
    /// Only the number of rows.
    Count,
}

impl ScanLimits {
    pub(crate) fn first(row_count: u32) -> Self {
        Self { limit: Some(row_count), ..Self::default() }
    }

    pub(crate) fn any(row_count: u32) -> Self {
        Self { mode: ScanMode::Unordered, ..Self::first(row_count) }
    }

    pub(crate) fn count(limit: Option<u32>) -> Self {
        Self { limit, mode: ScanMode::Count, ..Self::default() }
    }

    pub(crate) fn with_skip(self, skip: u32) -> Self {
        Self { skip, ..self }
    }

    /// The limits of a scan that returns the skipped rows too.
    pub(crate) fn including_skipped_rows(self) -> Self {
        Self { skip: 0, limit: self.limit.map(|limit| limit + self.skip), ..self }
    }

    pub(crate) fn is_ordered(self) -> bool {
        self.mode == ScanMode::Ordered
    }

    pub(crate) fn is_count(self) -> bool {
        self.mode == ScanMode::Count
    }
}

/// Prints the fields that differ from the default, each after a space.
impl fmt::Display for ScanLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_ordered() {
            write!(f, " mode={:?}", self.mode)?;
        }
        if self.skip > 0 {
            write!(f, " skip={}", self.skip)?;
        }
        self.limit.map_or(Ok(()), |limit| write!(f, " limit={limit}"))
    }
}
