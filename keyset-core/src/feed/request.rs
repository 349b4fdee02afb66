//! Validates a feed's settings, and opens its change stream.

use std::marker::PhantomData;
use std::time::Instant;

use futures_util::future::try_join;
use mongodb::bson::Timestamp;

use super::checkpoint::{Origin, Progress};
use super::copy::InitialCopy;
use super::task::{FeedState, FeedTask, choose_poll_mode};
use super::translator::PreImagePolicy;
use crate::bson::codec;
use crate::change_stream::ChangeStream;
use crate::driver::metadata;
use crate::driver::{CollectionReader, CollectionSet, CommandSender};
use crate::error::{Error, Result};
use crate::executor::look_up::AdaptiveBatchSize;
use crate::order::spec::Direction;
use crate::planner::change_stream::{EventFilter, Start, StreamPlan};
use crate::planner::command::Command;
use crate::planner::{check_user_hint, look_up, workarounds};
use crate::query::{Query, check_batch_size, nondeterminism};
use crate::token::envelope::Kind;

pub(crate) struct FeedRequest {
    pub(crate) query: Query,
    pub(crate) settings: Settings,
    pub(crate) collections: CollectionSet,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) resume: Option<Progress>,
    /// Where a feed with no checkpoint starts.
    pub(crate) start_point: StartPoint,
    pub(crate) batch_size: u32,
    pub(crate) with_before: bool,
    pub(crate) until_caught_up: bool,
    pub(crate) allows_unmatched_removes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum StartPoint {
    #[default]
    ExistingRows,
    Now,
    After(Timestamp),
}

impl FeedRequest {
    /// Whether a `Remove` may name only a row that matched the filter.
    fn verifies_removes(&self) -> bool {
        !self.query.selection.filter.is_empty() && !self.settings.allows_unmatched_removes
    }

    /// Fails if the feed needs pre- and post-images, which the collection does not keep.
    fn check_without_images(&self) -> Result<()> {
        let (feature, alternative) = if self.settings.with_before {
            ("`with_before`", "")
        } else if !self.query.selection.pinned.is_empty() {
            ("a pinned feed", "")
        } else if self.verifies_removes() {
            (
                "a filtered feed",
                ", or call `allow_unmatched_removes()` if a `Remove` may name a row that never matched",
            )
        } else {
            return Ok(());
        };
        let name = self.collections.get_first().collection.name();
        Err(Error::misuse(format!(
            "{feature} needs the collection's pre-images; run \
             `{{ collMod: {name:?}, changeStreamPreAndPostImages: {{ enabled: true }} }}`{alternative}"
        )))
    }

    /// Fails if the query is invalid on any collection.
    fn validate(&self) -> Result<()> {
        let Query { selection, binding, .. } = &self.query;
        self.query.check()?;
        self.collections.get_single("a feed")?;
        check_batch_size(self.settings.batch_size)?;
        nondeterminism::check_rows(selection)?;
        if binding.direction == Direction::Backward {
            return Err(Error::misuse(
                "a feed reads the existing rows in an order as declared, not reversed",
            ));
        }
        if self.settings.with_before && !look_up::can_test_filter(selection) {
            return Err(Error::misuse(
                "`with_before` cannot test a past row against `$text`, `$near` or `$where`",
            ));
        }
        if self.verifies_removes() && !look_up::can_test_filter(selection) {
            return Err(Error::misuse(
                "a feed cannot test a deleted row against `$text`, `$near` or `$where`; call \
                 `allow_unmatched_removes()` if a `Remove` may name a row that never matched",
            ));
        }
        if let Some(resume) = &self.settings.resume {
            Kind::Checkpoint.check_order(&selection.spec, resume.order, &resume.copy_position)?;
            workarounds::get_resume_token_time(&resume.resume_token)
                .ok_or_else(|| Kind::Checkpoint.malformed())?;
        }
        Ok(())
    }

    pub(crate) async fn open<T, O>(self) -> Result<FeedTask<T, O>> {
        self.validate()?;
        let source = self.collections.get_first().clone();
        let (catalog, has_images) =
            try_join(source.catalog.refresh(), metadata::may_have_images(&source.collection)).await?;
        check_user_hint(&self.query.selection, &catalog)?;
        ChangeStream::check_collection(&catalog)?;
        let images_check = if has_images { Ok(()) } else { self.check_without_images() };
        let verifies_removes = self.verifies_removes();
        let Self { query, settings, .. } = self;
        let Settings { resume, start_point, batch_size, with_before, until_caught_up, .. } = settings;
        let selection = &query.selection;
        let event_filter = EventFilter::new(selection, &catalog)?;
        let origin = Origin::new(&source.namespace, selection, source.look_up_identity().await?)?;
        if let Some(saved) = resume.as_ref().and_then(|resume| resume.origin) {
            saved.check_matches(&origin)?;
        }
        // A dropped collection has no images either, so the origin's error takes precedence.
        images_check?;
        let (start, state) = match (&resume, start_point) {
            (Some(resume), _) => (
                Start::After(codec::to_document(&resume.resume_token)?),
                if resume.is_copying { FeedState::CopyingRows } else { FeedState::ReadingEvents },
            ),
            (None, StartPoint::ExistingRows) => (Start::Now, FeedState::CopyingRows),
            (None, StartPoint::Now) => (Start::Now, FeedState::Starting),
            (None, StartPoint::After(Timestamp { time, increment })) => {
                (Start::At(Timestamp { time, increment: increment.saturating_add(1) }), FeedState::Starting)
            }
        };
        let is_copying = matches!(state, FeedState::CopyingRows);
        let mut reader =
            CollectionReader { collection: source, sender: CommandSender::new(query.options.clone(), None) };
        let plan = StreamPlan { event_filter, has_images, with_before, verifies_removes };
        let mode = choose_poll_mode(is_copying, until_caught_up);
        let (stream, opened_at) = ChangeStream::open(&reader, plan, start, mode).await?;
        reader.read_majority_after(opened_at).await?;
        if until_caught_up && !is_copying {
            // The stream delivers a write only once it is majority-committed. This read waits for that.
            reader.read_all(Command::read_any_id()).await?;
        }
        let progress = Progress {
            order: selection.spec.fingerprint,
            resume_token: stream.resume_token.clone(),
            is_copying,
            copy_position: resume.and_then(|resume| resume.copy_position),
            origin: Some(origin),
        };
        Ok(FeedTask {
            reader,
            query,
            batch_size,
            stream,
            copy: InitialCopy::new(batch_size),
            progress,
            lookup_size: AdaptiveBatchSize::new(),
            policy: PreImagePolicy { with_before, verifies_removes },
            state,
            end_time: until_caught_up.then_some(opened_at),
            last_batch_at: Instant::now(),
            identity_read_at: Instant::now(),
            types: PhantomData,
        })
    }
}
