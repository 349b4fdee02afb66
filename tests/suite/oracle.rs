//! Pages joined together equal one sorted read, on random data, orders, filters and indexes.
//!
//! `KEYSET_CASES=50` runs fifty times as many cases, and `KEYSET_SEED=7` runs one.

use std::collections::BTreeSet;

use fastrand::Rng;
use keyset_support::Deployment;
use mongodb::options::FindOptions;

use crate::common::*;
use crate::random_case::{Case, Shape, numbers};

/// Each way in which the library reads. The cases must reach them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Seek,
    Merge,
    HintedFilter,
    NegatedFilter,
    ExactFilter,
    Pipeline,
    NullGroup,
    SortWithNoIndex,
    ExactText,
    ComputedSort,
    FirstKeysOnly,
    Band,
    PartialIndex,
    InTransaction,
}

const WAYS: usize = Way::InTransaction as usize + 1;

fn ways(command: &Document, case: &Case) -> impl Iterator<Item = Way> + use<> {
    let filter = &command.get_document("filter").cloned().unwrap_or_default();
    let is_hinted = command.contains_key("hint");
    let is_internal = has_internal_comparison(filter);
    // A merge has an `$or` branch for each value of the `$in` on the prefix `t`.
    let has_merge_branch =
        list_documents(filter).iter().any(|branch| branch.len() > 1 && branch.get("t") == Some(&0.into()));
    let is_exact_text_pattern = |value: &&Bson| matches!(value, Bson::RegularExpression(regex) if regex.pattern.as_str().starts_with(r"\A(?:"));
    let is_computed_key = |name: &String| name.starts_with("_keyset_band");
    let has_computed_key =
        list_documents(command).iter().any(|document| document.keys().any(is_computed_key));
    let is_seek = has_seek(command);
    let sorted_by = command.get_document("sort").map(Document::len).ok();
    let found = [
        (Way::Seek, is_seek),
        (Way::Merge, is_hinted && is_internal && has_merge_branch),
        (Way::HintedFilter, is_hinted && !is_seek && has_field(filter, "$type") && !is_internal),
        (Way::NegatedFilter, !is_hinted && has_operator_on(filter, "$not", "$lte")),
        (Way::ExactFilter, !is_hinted && !is_internal && has_field(filter, "$type")),
        (Way::Pipeline, command.contains_key("pipeline") && has_field(command, "$limit")),
        (Way::NullGroup, sorted_by.is_some_and(|keys| keys < case.shape.sort.len())),
        (Way::SortWithNoIndex, sorted_by.is_some_and(|keys| keys > case.shape.sort.len())),
        (Way::ExactText, list_values(filter).iter().any(is_exact_text_pattern)),
        (Way::ComputedSort, has_computed_key),
        (
            Way::FirstKeysOnly,
            command
                .get_document("sort")
                .is_ok_and(|sort| !sort.contains_key("_id") && !sort.contains_key("n")),
        ),
        (Way::Band, is_hinted && has_field(filter, "$nin") && !case.shape.placed.is_empty()),
        (Way::PartialIndex, is_hinted && !case.shape.partial.is_empty()),
        (Way::InTransaction, command.contains_key("autocommit")),
    ];
    found.into_iter().filter_map(|(way, is_found)| is_found.then_some(way))
}

fn joined<T>(pages: Result<Vec<Vec<T>>>) -> Result<Vec<T>> {
    pages.map(|pages| pages.into_iter().flatten().collect())
}

#[tokio::test]
async fn pages_joined_equal_one_sorted_read() {
    // The cases run in two halves at once, so that the client and the server are both busy.
    let check_half = |parity| Box::pin(check_cases(seeds(100).filter(move |seed| seed % 2 == parity)));
    let ((mut reached, even_rows), (odd_reached, odd_rows)) = tokio::join!(check_half(0), check_half(1));
    reached.extend(odd_reached);
    let rows_checked = even_rows + odd_rows;
    if seeds(100).count() > 1 {
        assert_eq!(reached.len(), WAYS, "the cases reached only {reached:?}");
        assert!(rows_checked > 4 * seeds(100).count(), "the filters left only {rows_checked} rows");
    }
}

/// Returns the kinds of command that the cases sent, and the number of rows that they checked.
async fn check_cases(seeds: impl Iterator<Item = u64>) -> (BTreeSet<Way>, usize) {
    let (recorder, quiet) = (CommandRecorder::new().await, database().await);
    let db = quiet.client().database(recorder.db.name());
    let (mut reached, mut rows_checked) = (BTreeSet::new(), 0);
    for seed in seeds {
        let mut case = Case::new(&db, seed, None).await;
        case.rows =
            Pager::new(recorder.db.collection(case.rows.collection().name())).secret(Secret::new([0; 32]));
        check_walks(&case).await;
        if case.unsortable.is_empty() {
            Box::pin(check_anchors(&case)).await;
            check_in_a_transaction(&case).await;
        }
        reached.extend(recorder.reads().iter().flat_map(|command| ways(command, &case)));
        rows_checked += case.expected.len();
        case.rows.collection().drop().await.unwrap();
    }
    (reached, rows_checked)
}

/// Every way to read all the rows.
async fn check_walks(case: &Case) {
    #[derive(Deserialize, Fields)]
    struct OnlyId {
        _id: Bson,
    }
    let expected = &numbers(&case.expected);
    let reversed: Vec<i32> = expected.iter().rev().copied().collect();
    if case.needs_collate_filter {
        let plain = case.rows.page_by(case.shape.order()).filter(case.filter.clone());
        assert_eq!(
            plain.await.err().map(|error| error.kind()),
            Some(ErrorKind::Misuse),
            "{}",
            case.describe("opt-in")
        );
    }
    case.check("forward", joined(try_walk(false, || case.page()).await), expected);
    case.check("backward", joined(try_walk(true, || case.page()).await), expected);
    case.check("reversed", joined(try_walk(false, || case.page().reversed()).await), &reversed);
    let piped = || case.page().pipeline([doc! { "$set": { "seen": true } }]);
    case.check("pipeline", joined(try_walk(case.seed.is_multiple_of(2), piped).await), expected);

    // Where `_id` is a key, these rows can come from the index alone.
    let ids = joined(try_walk(case.seed % 2 == 1, || case.page().project::<OnlyId>()).await);
    let row_of = |row: OnlyId| {
        let same = |other: &&Document| format!("{:?}", other.get("_id")) == format!("{:?}", Some(&row._id));
        case.expected.iter().find(same).cloned().unwrap_or(doc! { "n": -1 })
    };
    case.check("projected", ids.map(|rows| rows.into_iter().map(row_of).collect()), expected);

    for (what, scan, expected) in
        [("parts", case.scan(), expected), ("reversed parts", case.scan().reversed(), &reversed)]
    {
        let parts = async {
            let mut rows = Vec::new();
            for part in scan.clone().split(3).await? {
                rows.extend(
                    scan.clone()
                        .part(part.to_string().parse()?)
                        .rows()
                        .await?
                        .try_collect::<Vec<_>>()
                        .await?,
                );
            }
            Ok(rows)
        };
        case.check(what, parts.await, expected);
    }
}

/// Every way to ask for one page, at random places.
async fn check_anchors(case: &Case) {
    let (expected, limit) = (&numbers(&case.expected), case.limit);
    let all = case.page().limit(100).with_total().await.unwrap();
    assert_eq!(all.total, Some(expected.len() as u64), "{}", case.describe("total"));
    let capped = case.page().with_total_up_to(5).await.unwrap();
    let counted = (Some(expected.len().min(5) as u64), expected.len() > 5);
    assert_eq!((capped.total, capped.total_is_capped), counted, "{}", case.describe("capped total"));
    let random = &mut Rng::with_seed(case.seed);
    for _ in 0..expected.len().min(3) {
        let [i, j] = [(); 2].map(|()| random.usize(..expected.len()));
        let (jump, len) = (random.usize(1..3), expected.len());
        let at = |index| all.cursor_at(index).unwrap().to_string();
        let (ahead, behind) = (i + 1 + jump * limit, i.saturating_sub(jump * limit));
        let around = i.saturating_sub(limit / 2).min(len.saturating_sub(limit));
        let past_both = i.max(j) + 1;
        let page = || case.page();
        let (values, sought) = first_keys(case, i, random).await;
        // Each page, where it starts and ends, and whether its cursors tell of all the rows on either side.
        let pages = [
            ("between", page().after(at(i)).before(at(j)), i + 1, j.min(i + 1 + limit), false),
            (
                "between, last",
                page().after(at(i)).before(at(j)).last(),
                (i + 1).max(j.saturating_sub(limit)),
                j,
                false,
            ),
            ("after both", page().after(at(i)).after(at(j)), past_both, past_both + limit, false),
            ("fenced", page().after(at(j)).starting_at(at(i)), i.max(j + 1), i.max(j + 1) + limit, false),
            ("before", page().before(at(i)), i.saturating_sub(limit), i, true),
            ("starting at", page().starting_at(at(i)), i, i + limit, true),
            ("around", page().around(at(i)), around, around + limit, true),
            ("around an id", page().around_id(case.expected[i].get("_id")), around, around + limit, true),
            ("seek", page().seek(&values), sought, sought + limit, true),
            ("jump", page().after(at(i)).skip_pages(jump), ahead, ahead + limit, true),
            ("jump from the start", page().skip_pages(jump), jump * limit, (jump + 1) * limit, true),
            ("jump back", page().before(at(i)).skip_pages(jump), behind.saturating_sub(limit), behind, true),
        ];
        for (what, query, from, to, has_exact_cursors) in pages {
            let what = &format!("{what} ({i}, {j}, {jump})");
            let (from, to) = (from.min(to).min(len), to.min(len));
            let page = query
                .lookahead(3)
                .with_offset()
                .await
                .unwrap_or_else(|error| panic!("{}: {error}", case.describe(what)));
            if has_exact_cursors {
                let pages_ahead = u32::try_from((len - to).div_ceil(limit).min(3)).ok();
                assert_eq!(
                    (page.previous.is_some(), page.next.is_some(), page.pages_ahead),
                    (from > 0, to < len, pages_ahead),
                    "{}",
                    case.describe(what)
                );
            }
            if has_exact_cursors || from < to {
                assert_eq!(page.offset, Some(from as u64), "{}", case.describe(what));
                let rest = case.page().after(page.end.map_or_default(|end| end.to_string())).limit(100).await;
                case.check(&format!("the end of {what}"), rest.map(|rest| rest.items), &expected[to..]);
            }
            case.check(what, Ok(page.items), &expected[from..to]);
        }
        let joined = page().after(at(i)).then::<Document>([doc! { "$set": { "seen": true } }]).await;
        case.check("join", joined.map(|page| page.items), &expected[i + 1..len.min(i + 1 + limit)]);
    }
}

/// Some of the first keys of the row at `index`, and the index of the first row that has them.
async fn first_keys(case: &Case, index: usize, random: &mut Rng) -> (Vec<Bson>, usize) {
    let paths: Vec<_> = case.shape.sort.keys().take(random.usize(1..=case.shape.sort.len())).collect();
    let values: Vec<_> = paths
        .iter()
        .map(|path| value_at(&case.expected[index], path).cloned().unwrap_or(Bson::Null))
        .collect();
    let own: Vec<_> = paths.iter().map(|path| doc! { "$ifNull": [format!("${path}"), null] }).collect();
    let options = FindOptions::builder()
        .collation(case.shape.collation.clone())
        .hint(Hint::Keys(doc! { "$natural": 1 }));
    let alike = case.rows.collection().find(doc! { "$expr": { "$eq": [own, { "$literal": &values }] } });
    let alike =
        numbers(&alike.with_options(options.build()).await.unwrap().try_collect::<Vec<_>>().await.unwrap());
    (values, numbers(&case.expected).iter().position(|n| alike.contains(n)).unwrap())
}

async fn check_in_a_transaction(case: &Case) {
    let mut session = case.rows.collection().client().start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    let backward = case.seed.is_multiple_of(2);
    let (mut rows, mut cursor) = (Vec::new(), None);
    loop {
        let query = if backward { case.page().last() } else { case.page() };
        let page = query.cursor(cursor).session(&mut session).await.unwrap();
        let at = if backward { 0 } else { rows.len() };
        rows.splice(at..at, page.items);
        cursor = if backward { page.previous } else { page.next };
        if cursor.is_none() {
            break;
        }
    }
    session.commit_transaction().await.unwrap();
    case.check("in a transaction", Ok(rows), &numbers(&case.expected));
}

/// Drops the order's index, and perhaps builds another. Only the order's own definition takes the generated name.
async fn change_index(case: &Case, random: &mut Rng) {
    let (collection, mut index) = (case.rows.collection(), case.shape.order().index());
    let Some(options) = &mut index.options else { return };
    for name in [options.name.clone().unwrap(), "rebuilt".to_owned()] {
        let _ = collection.drop_index(name).await;
    }
    let variant = random.u8(..7);
    if variant < 6 {
        options.name = Some("rebuilt".to_owned());
    }
    match variant {
        0 => return,
        1 | 2 => options.partial_filter_expression = Some(doc! { "r": { "$lt": 2 } }),
        3 => options.collation = Some(Collation::builder().locale("fr").build()),
        4 => {
            let (path, direction) = index.keys.iter_mut().nth(case.shape.prefix.len()).unwrap();
            assert!(case.shape.sort.contains_key(path));
            *direction = (-direction.as_i32().unwrap()).into();
        }
        _ => {}
    }
    // The server refuses a second index on the same fields, and a symbol under a collation.
    let _ = collection.create_index(index).await;
}

/// A standalone server rebuilds an index in a few milliseconds, so it gives the least warning.
#[tokio::test]
async fn indexes_can_change_between_any_two_pages() {
    let standalone = Deployment::standalone(&[]).await;
    for (db, cases) in [(standalone.database().await, 40), (database().await, 4)] {
        for seed in seeds(cases) {
            let case = Case::new(&db, 1_000_000 + seed, None).await;
            let random = &mut Rng::with_seed(seed);
            let limit = case.limit.max(case.expected.len() / 5);
            let walk = async {
                let (mut rows, mut cursor) = (Vec::new(), None);
                loop {
                    let page = case.page().limit(limit).cursor(cursor).await?;
                    rows.extend(page.items);
                    cursor = page.next;
                    if cursor.is_none() {
                        return Ok(rows);
                    }
                    change_index(&case, random).await;
                }
            };
            case.check("changing indexes", walk.await, &numbers(&case.expected));
        }
    }
}

#[derive(Keyset)]
#[keyset(name = O1, desc(_id))]
#[keyset(name = O2, "a", _id)]
#[keyset(name = O3, desc("a", "b", _id))]
#[keyset(name = O4, "a", desc("b"), "c.x", desc(_id))]
#[keyset(name = O5, desc("c.x"), "a", desc("d"), "b", _id)]
#[keyset(name = O6, "a", "b", _id, collation(locale = "en", strength = 2))]
#[keyset(name = O7, desc("a"), "n", unique = true)]
struct Derived {}

/// Reads the rows of `case` that match `cut`, with the plain driver.
async fn find(case: &Case, cut: Document, backward: bool, hinted: bool) -> Vec<i32> {
    let sort = if backward { flipped(&case.shape.sort) } else { case.shape.sort.clone() };
    let name = case.index.clone().and_then(|index| index.options?.name).filter(|_| hinted);
    let options =
        FindOptions::builder().sort(sort).collation(case.shape.collation.clone()).hint(name.map(Hint::Name));
    let among = doc! { "n": { "$not": { "$nin": numbers(&case.expected) } } };
    let rows = case.rows.collection().find(doc! { "$and": [among, cut] }).with_options(options.build());
    numbers(&rows.await.unwrap().try_collect::<Vec<_>>().await.unwrap())
}

/// Counts the cases on which the textbook filter is wrong, which shows that they are hard enough.
async fn check_plain_driver<O: Order>(db: &Database, seed: u64) -> usize {
    let shape = Shape {
        prefix: Vec::new(),
        sort: O::sort(),
        collation: O::collation(),
        placed: Vec::new(),
        partial: doc! {},
    };
    let mut case = Case::new(db, seed, Some(shape)).await;
    if !case.unsortable.is_empty() || case.expected.is_empty() {
        return 0;
    }
    case.rows = Pager::new(case.rows.collection().clone());
    let (all, expected) = (case.page().limit(100).await.unwrap(), numbers(&case.expected));
    for at in (0..expected.len()).step_by(3) {
        let cursor: Cursor<O> = all.cursor_at(at).unwrap().to_string().parse().unwrap();
        let after = find(&case, cursor.filter_after().unwrap(), false, at % 2 == 0).await;
        assert_eq!(after, expected[at + 1..], "{}", case.describe("filter_after"));
        let before = find(&case, cursor.filter_before().unwrap(), true, at % 2 == 1).await;
        assert!(before.iter().rev().eq(&expected[..at]), "{}: {before:?}", case.describe("filter_before"));
    }
    let textbook = find(&case, textbook_filter(&case.shape.sort, &case.expected[0]), false, false).await;
    usize::from(textbook != expected[1..])
}

#[tokio::test]
async fn the_plain_drivers_filters_are_exact_where_the_textbooks_is_not() {
    let db = database().await;
    let mut textbook_wrong = 0;
    for seed in seeds(49) {
        textbook_wrong += match seed % 7 {
            0 => check_plain_driver::<O1>(&db, seed).await,
            1 => check_plain_driver::<O2>(&db, seed).await,
            2 => check_plain_driver::<O3>(&db, seed).await,
            3 => check_plain_driver::<O4>(&db, seed).await,
            4 => check_plain_driver::<O5>(&db, seed).await,
            5 => check_plain_driver::<O6>(&db, seed).await,
            _ => check_plain_driver::<O7>(&db, seed).await,
        };
    }
    assert!(textbook_wrong >= 10 || seeds(49).count() == 1, "it was wrong only {textbook_wrong} times");
}
