use threadkeep_store::{Append, PrefixBreak, UsageFilter, UsageGroup, UsageRecord};

use crate::{Home, fork, texts};

const HOUR: i64 = 3_600_000;

#[tokio::test]
async fn usage_is_grouped_and_always_split_by_model() {
    let home = Home::new();
    let step = |turn: &str, hour, model: &str, input| UsageRecord {
        turn: turn.into(),
        at_ms: hour * HOUR,
        model: model.into(),
        input,
        cached: input / 2,
        output: 1,
        ..UsageRecord::default()
    };
    let cause = PrefixBreak { at_ms: 25 * HOUR, cause: "model".into() };
    let store = home.open();
    let usage = vec![step("x", 1, "m", 10), step("x", 23, "m", 20), step("y", 25, "n", 40)];
    store.append(Append { usage, breaks: vec![cause.clone()], ..texts("a", 0, &["a"]) }).await.unwrap();
    fork(&store, "b", "a", 1).await;
    store.append(Append { usage: vec![step("z", 26, "m", 80)], ..texts("b", 1, &["b"]) }).await.unwrap();
    drop(store);

    let store = home.open();
    let table = |filter: &UsageFilter, group| {
        let rows = store.usage(filter, group).unwrap().into_iter().map(|row| {
            assert_eq!((row.cached * 2, row.output), (row.input, row.steps));
            let labels: String = [row.day, row.thread, row.turn].into_iter().flatten().collect();
            format!("{labels}/{}={}", row.model, row.input)
        });
        rows.collect::<Vec<_>>().join(" ")
    };
    let all = UsageFilter::default();
    let day = |hours: i32| table(&all, UsageGroup::Day { utc_offset_seconds: hours * 3600 });
    assert_eq!(day(0), "1970-01-01/m=30 1970-01-02/n=40 1970-01-02/m=80");
    assert_eq!(day(2), "1970-01-01/m=10 1970-01-02/m=100 1970-01-02/n=40");
    assert_eq!(table(&all, UsageGroup::Model), "/m=110 /n=40");
    assert_eq!(table(&all, UsageGroup::Thread), "a/m=30 a/n=40 b/m=80");
    assert_eq!(table(&all, UsageGroup::Turn), "ax/m=30 ay/n=40 bz/m=80");
    let some = UsageFilter { thread: Some("a".into()), since_ms: Some(2 * HOUR), until_ms: None };
    assert_eq!(table(&some, UsageGroup::Step), "ax/m=20 ay/n=40");
    assert_eq!(store.prefix_breaks(&some).unwrap(), [("a".into(), cause)]);
    assert_eq!(store.prefix_breaks(&UsageFilter { until_ms: Some(25 * HOUR), ..all }).unwrap(), []);
}
