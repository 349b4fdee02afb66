//! Runs a scenario's requests through the pager, and compares their rows and costs with hand-written queries.

use mongodb::ClientSession;

use super::PAGE_SIZE;
use super::hand_written::HandWrittenQueries;
use super::rows::ROW_COUNT;
use super::scenario::{Operation, PageStart, ReadMode, Request, Scenario};
use crate::common::*;
use crate::profiler::{ProfiledCost, Profiler};

#[derive(Default)]
pub struct Report {
    /// The pages for which a hand-written query gave the same rows, so that their costs were compared.
    pub compared_page_count: usize,
    pub failures: Vec<String>,
}

struct Checker<'a> {
    scenario: &'a Scenario,
    order: DynOrder,
    pager: Pager<Item>,
    session: ClientSession,
    profiler: &'a Profiler,
    hand_written: HandWrittenQueries<'a>,
    compared_page_count: usize,
    /// The failures of the current request.
    failures: Vec<String>,
}

/// Replaces the indexes of `collection` with those of `scenario`, and checks each of its requests.
pub async fn check_scenario(collection: &Collection<Item>, scenario: &Scenario, report: &mut Report) {
    collection.drop_indexes().await.unwrap();
    collection.create_indexes(scenario.indexes.clone()).await.unwrap();
    let profiler = Profiler::start(collection).await;
    let mut checker = Checker {
        scenario,
        order: scenario.order.build(),
        pager: Pager::new(collection.clone()),
        session: collection.client().start_session().await.unwrap(),
        profiler: &profiler,
        hand_written: HandWrittenQueries::new(collection, &profiler, scenario).await,
        compared_page_count: 0,
        failures: Vec::new(),
    };
    let earlier_failure_count = report.failures.len();
    for (number, request) in scenario.requests.iter().enumerate() {
        if let Err(error) = Box::pin(checker.check_request(request)).await {
            checker.failures.push(format!("error: {error}"));
        }
        let Request { operation, filter, collates_filter, is_backward, read_mode } = request;
        for failure in checker.failures.drain(..) {
            report.failures.push(format!(
                "seed {}, request {number}: {failure}\n    {operation:?}, {read_mode:?} mode, is_backward: \
                 {is_backward}, collates_filter: {collates_filter}\n    {} by {} where {:.250}",
                scenario.seed,
                collection.name(),
                scenario.order,
                filter.document.to_string(),
            ));
        }
    }
    if let Some(failure) = report.failures.get_mut(earlier_failure_count) {
        let indexes: Vec<_> = scenario.indexes.iter().map(describe_index).collect();
        *failure = format!("indexes of seed {}: {}\n{failure}", scenario.seed, indexes.join("; "));
    }
    report.compared_page_count += checker.compared_page_count;
}

fn describe_index(index: &IndexModel) -> String {
    let options = serde_json::to_string(&index.options).unwrap();
    format!("{} {options}", index.keys)
}

/// Applies a filter, and the `collates_filter` of a `Request`, to a page, scan or feed query.
macro_rules! apply_filter {
    ($query:expr, $request:expr, $filter:expr) => {{
        let query = $query.filter($filter.clone());
        if $request.collates_filter { query.collate_filter() } else { query }
    }};
}

impl Checker<'_> {
    async fn check_request(&mut self, request: &Request) -> Result<()> {
        let filter = &request.filter.document;
        match request.operation {
            Operation::Page { start, has_total } => self.check_page(request, start, has_total).await,
            Operation::Scan { batch_size } => {
                let mut scan = apply_filter!(self.pager.scan_by(self.order.clone()), request, filter);
                if request.is_backward {
                    scan = scan.reversed();
                }
                if request.read_mode == ReadMode::Snapshot {
                    scan = scan.snapshot();
                }
                let read = async { scan.batch_size(batch_size).rows().await?.try_collect().await };
                Box::pin(self.check_whole_read("scan", request, read)).await
            }
            Operation::FeedCopy { batch_size } => {
                let feed = apply_filter!(self.pager.follow_by(self.order.clone()), request, filter);
                let read = read_feed_copy(feed.allow_unmatched_removes().batch_size(batch_size));
                self.check_whole_read("feed copy", request, read).await
            }
        }
    }

    async fn check_whole_read(
        &mut self,
        subject: &str,
        request: &Request,
        read: impl Future<Output = Result<Vec<Item>>>,
    ) -> Result<()> {
        let matching_ids = self.hand_written.read_matching_ids(request).await;
        let expected = self.hand_written.list_ids_after(request, &matching_ids, None);
        let (rows, cost) = self.profiler.measure_cost(read).await;
        self.compare_rows(subject, &ids(&rows?), &expected);
        let baseline = self.hand_written.measure_scan(request).await;
        self.compare_costs(subject, &cost, &baseline, self.get_cost_factor());
        Ok(())
    }

    async fn check_page(&mut self, request: &Request, start: PageStart, has_total: bool) -> Result<()> {
        let matching_ids = self.hand_written.read_matching_ids(request).await;
        let cursor_id = match start {
            PageStart::NoCursor => None,
            PageStart::Row(id) => Some(id),
            PageStart::MatchingRow(offset) => {
                let ids = self.hand_written.list_ids_after(request, &matching_ids, None);
                Some(if ids.is_empty() { 1 } else { ids[offset % ids.len()] })
            }
        };
        let mut expected = self.hand_written.list_ids_after(request, &matching_ids, cursor_id);
        let is_last_page = expected.len() <= PAGE_SIZE;
        expected.truncate(PAGE_SIZE);

        let unfiltered_query = self.build_unfiltered_page(request, cursor_id).await?;
        let query = apply_filter!(unfiltered_query.clone(), request, request.filter.document);
        let (page, cost) = self.measure_page(request, query.clone()).await?;
        self.compare_page_rows("page", request, &page, &expected);
        if let Some(mut baseline) = self.hand_written.measure_page(request, cursor_id, &expected).await {
            // The hand-written query never looks for keys of other types. Here no index can, so a correct one scans for them.
            if is_last_page && cursor_id.is_some() && self.scenario.bounds_only_one_type() {
                baseline.examined_count += ROW_COUNT;
            }
            self.compared_page_count += 1;
            self.compare_costs("page", &cost, &baseline, self.get_cost_factor());
        }

        // A computed sort by hand reads every matching row, so it cannot show that an `$or` lost the index.
        if let Some(filter) = &request.filter.equivalent_with_in {
            let (page, baseline) =
                self.measure_page(request, apply_filter!(unfiltered_query, request, filter)).await?;
            self.compare_page_rows("page under `$in`", request, &page, &expected);
            self.compare_costs("`$or` against `$in`", &cost, &baseline, 2);
        }

        if has_total {
            let (page, mut total_cost) = self.measure_page(request, query.with_total()).await?;
            self.compare_page_rows("page with total", request, &page, &expected);
            let (count, baseline) = self.hand_written.measure_count(request).await;
            if page.total != Some(count) {
                self.failures.push(format!("total: expected {count}, got {:?}", page.total));
            }
            total_cost.examined_count -= cost.examined_count;
            self.compare_costs("total", &total_cost, &baseline, 2);
        }
        Ok(())
    }

    async fn build_unfiltered_page(
        &self,
        request: &Request,
        cursor_id: Option<i32>,
    ) -> Result<PageQuery<'static, Item, DynOrder>> {
        let mut query = self.pager.page_by(self.order.clone());
        if request.read_mode == ReadMode::Snapshot {
            query = query.snapshot();
        }
        let cursor = match cursor_id {
            Some(id) => query.clone().filter(doc! { "_id": id }).await?.cursor_at(0),
            None => None,
        };
        Ok(if request.is_backward { query.before(cursor).last() } else { query.after(cursor) })
    }

    async fn measure_page(
        &mut self,
        request: &Request,
        query: PageQuery<'static, Item, DynOrder>,
    ) -> Result<(Page<Item, DynOrder>, ProfiledCost)> {
        let (page, cost) = if request.read_mode == ReadMode::Session {
            self.profiler.measure_cost(query.session(&mut self.session)).await
        } else {
            self.profiler.measure_cost(query).await
        };
        Ok((page?, cost))
    }

    /// `expected` is in the direction of `request`.
    fn compare_page_rows(
        &mut self,
        subject: &str,
        request: &Request,
        page: &Page<Item, DynOrder>,
        expected: &[i32],
    ) {
        let mut page_ids = ids(&page.items);
        if request.is_backward {
            page_ids.reverse();
        }
        self.compare_rows(subject, &page_ids, expected);
    }

    fn compare_rows(&mut self, subject: &str, actual: &[i32], expected: &[i32]) {
        if actual != expected {
            let offset =
                actual.iter().zip(expected).take_while(|(actual, expected)| actual == expected).count();
            let (actual, expected) = (actual.get(offset), expected.get(offset));
            self.failures
                .push(format!("{subject}: expected row {expected:?} at offset {offset}, got {actual:?}"));
        }
    }

    /// Where another index answers the filter, each null or rank range that a read reaches scans that index again.
    fn get_cost_factor(&self) -> i32 {
        2 + 2 * i32::try_from(self.scenario.order.placed.len()).unwrap()
    }

    fn compare_costs(&mut self, subject: &str, cost: &ProfiledCost, baseline: &ProfiledCost, factor: i32) {
        if cost.examined_count > factor * baseline.examined_count + 100 {
            self.failures.push(format!("{subject}: examined {cost}\n    against {baseline}"));
        }
    }
}
