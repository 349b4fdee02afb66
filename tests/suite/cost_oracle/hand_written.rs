//! The expected rows of a request, and the cost of reading them with the plain driver.

use std::collections::HashSet;

use mongodb::options::{AggregateOptions, CountOptions, FindOptions};

use super::PAGE_SIZE;
use super::rows::{POSITIONAL_PATH, build_row};
use super::scenario::{Request, Scenario};
use crate::common::*;
use crate::profiler::{ProfiledCost, Profiler};
use crate::random_case::sort_in_memory;

pub struct HandWrittenQueries<'a> {
    collection: &'a Collection<Item>,
    profiler: &'a Profiler,
    scenario: &'a Scenario,
    /// The `_id` of every row, in the scenario's order.
    sorted_ids: Vec<i32>,
}

#[derive(Deserialize)]
struct Group {
    ids: Vec<i32>,
}

/// The `_id` of each row that `stages` give in a collection scan.
async fn read_ids(
    collection: &Collection<Item>,
    mut stages: Vec<Document>,
    collation: Option<Collation>,
) -> Vec<i32> {
    // One array decodes much faster than a document for each row.
    stages.push(doc! { "$group": { "_id": null, "ids": { "$push": "$_id" } } });
    let options = AggregateOptions::builder().collation(collation).hint(Hint::Keys(doc! { "$natural": 1 }));
    let groups = collection.aggregate(stages).with_options(options.build()).with_type::<Group>().await;
    groups.unwrap().try_next().await.unwrap().map_or_default(|group| group.ids)
}

impl<'a> HandWrittenQueries<'a> {
    pub async fn new(
        collection: &'a Collection<Item>,
        profiler: &'a Profiler,
        scenario: &'a Scenario,
    ) -> Self {
        let order = &scenario.order;
        let sorted_ids = if order.sort.contains_key(POSITIONAL_PATH) {
            // An aggregation projects the paths that it needs, and a projection takes `0` for a field name.
            sorted(&Pager::new(collection.clone()), doc! {}, order.sort.clone()).await
        } else {
            read_ids(collection, sort_in_memory(&order.sort, &order.placed).to_vec(), order.collation.clone())
                .await
        };
        Self { collection, profiler, scenario, sorted_ids }
    }

    fn get_filter_collation(&self, request: &Request) -> Option<Collation> {
        if request.collates_filter { self.scenario.order.collation.clone() } else { None }
    }

    fn get_sort(&self, request: &Request) -> Document {
        let sort = &self.scenario.order.sort;
        if request.is_backward { flipped(sort) } else { sort.clone() }
    }

    pub async fn read_matching_ids(&self, request: &Request) -> HashSet<i32> {
        let stages = vec![doc! { "$match": &request.filter.document }];
        read_ids(self.collection, stages, self.get_filter_collation(request)).await.into_iter().collect()
    }

    /// Those of `matching_ids` that follow the row `cursor_id`, in the direction of `request`.
    pub fn list_ids_after(
        &self,
        request: &Request,
        matching_ids: &HashSet<i32>,
        cursor_id: Option<i32>,
    ) -> Vec<i32> {
        let mut ids = self.sorted_ids.clone();
        if request.is_backward {
            ids.reverse();
        }
        if let Some(cursor_id) = cursor_id {
            ids.drain(..=ids.iter().position(|id| *id == cursor_id).unwrap());
        }
        ids.retain(|id| matching_ids.contains(id));
        ids
    }

    /// The cost of the page after the row `cursor_id`, or `None` if no hand-written query gives `expected`.
    pub async fn measure_page(
        &self,
        request: &Request,
        cursor_id: Option<i32>,
        expected: &[i32],
    ) -> Option<ProfiledCost> {
        if !self.scenario.order.placed.is_empty() {
            return Some(self.measure_computed_sort(request).await);
        }
        let (filter, sort) = (&request.filter.document, self.get_sort(request));
        let mut range_filters = vec![doc! {}];
        if let Some(row) = cursor_id.map(build_row) {
            let textbook = textbook_filter(&sort, &row);
            range_filters = vec![textbook.clone()];
            // The server draws index bounds from one `$or` only, so beside another the first key's bound is repeated.
            let (path, direction) = sort.iter().next().unwrap();
            if let Some(value) = value_at(&row, path)
                && has_field(filter, "$or")
            {
                let operator = if *direction == Bson::Int32(1) { "$gte" } else { "$lte" };
                range_filters.push(doc! { "$and": [textbook, { path: { operator: value } }] });
            }
        }

        let mut costs = Vec::new();
        for range_filter in range_filters {
            let filter = doc! { "$and": [filter, range_filter] };
            let (ids, cost) = self.measure_find(request, filter, Some(PAGE_SIZE + 1)).await;
            // The textbook filter loses rows at nulls, so a short result may have read less than it should.
            let may_lose_rows = sort.contains_key("due") && cursor_id.is_some() && ids.len() <= PAGE_SIZE;
            if ids.iter().take(PAGE_SIZE).ne(expected) {
                // MongoDB 8.0 gets the textbook filter wrong backward on a clustered collection.
                let is_explained = sort.contains_key("due")
                    || self.scenario.is_clustered
                    || self.collates_exact_filter(request);
                assert!(is_explained, "seed {}: the hand-written query gave {ids:?}", self.scenario.seed);
            } else if !may_lose_rows {
                costs.push(cost);
            }
        }
        costs.into_iter().min_by_key(|cost| cost.examined_count)
    }

    /// Whether a hand-written `find` applies the order's collation to a filter that the pager matches exactly.
    fn collates_exact_filter(&self, request: &Request) -> bool {
        self.scenario.order.collation.is_some() && !request.collates_filter
    }

    /// The cost of one sorted read of every matching row.
    pub async fn measure_scan(&self, request: &Request) -> ProfiledCost {
        if self.scenario.order.placed.is_empty() {
            self.measure_find(request, request.filter.document.clone(), None).await.1
        } else {
            self.measure_computed_sort(request).await
        }
    }

    pub async fn measure_count(&self, request: &Request) -> (u64, ProfiledCost) {
        let options = CountOptions::builder().collation(self.get_filter_collation(request)).build();
        let count = self.collection.count_documents(request.filter.document.clone()).with_options(options);
        let (count, cost) = self.profiler.measure_cost(count).await;
        (count.unwrap(), cost)
    }

    async fn measure_find(
        &self,
        request: &Request,
        filter: Document,
        limit: Option<usize>,
    ) -> (Vec<i32>, ProfiledCost) {
        let options = FindOptions::builder()
            .sort(self.get_sort(request))
            .collation(self.scenario.order.collation.clone())
            .limit(limit.map(|limit| i64::try_from(limit).unwrap()))
            .build();
        let read =
            async { self.collection.find(filter).with_options(options).await?.try_collect::<Vec<_>>().await };
        let (rows, cost) = self.profiler.measure_cost(read).await;
        (ids(&rows.unwrap()), cost)
    }

    /// By hand, an order with nulls or a rank is a sort of all the matching rows by a computed key.
    async fn measure_computed_sort(&self, request: &Request) -> ProfiledCost {
        let order = &self.scenario.order;
        let mut stages = vec![doc! { "$match": &request.filter.document }];
        stages.extend(sort_in_memory(&order.sort, &order.placed));
        // The sort examines every matching row whatever the limit.
        stages.push(doc! { "$limit": 1 });
        let options = AggregateOptions::builder().collation(order.collation.clone()).build();
        let (rows, cost) =
            self.profiler.measure_cost(self.collection.aggregate(stages).with_options(options)).await;
        rows.unwrap();
        cost
    }
}
