//! Queries by prefix and by range, against a sorted map.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use semel::client::Client;
use semel::{App, ErrorKind, Job, Query, Queryable, Text, Topic};

use crate::support::*;

/// Reads all pages, through cursors that have been text.
async fn paged<S: Queryable>(query: Query<S>, limit: usize) -> Vec<(S::Key, S::Value)> {
    let (mut entries, mut cursor) = (Vec::new(), None);
    loop {
        let page = query.clone().resume(cursor).page(limit).await.unwrap();
        assert!(page.entries.len() == limit || page.next.is_none());
        entries.extend(page.entries);
        let Some(next) = page.next else { return entries };
        cursor = Some(next.to_string().parse().unwrap());
    }
}

/// Only the owner of the one shard answers, or else every instance gives the same.
async fn check<S: Queryable<Key: Ord + Debug, Value: PartialEq + Debug>>(
    apps: &[App],
    query: impl Fn(&App) -> Query<S>,
    (model, is_chosen): (&BTreeMap<S::Key, S::Value>, impl Fn(&S::Key) -> bool),
    limit: usize,
) {
    let expected = Vec::from_iter(model.clone().into_iter().filter(|(key, _)| is_chosen(key)));
    let (mut answers, mut parts) = (0, Vec::new());
    for app in apps {
        parts.extend(query(app).local().entries().await.unwrap());
        match query(app).entries().await {
            Err(error) => assert!(error.kind() == ErrorKind::NotOwner && error.owner().is_some()),
            Ok(entries) => {
                assert_eq!(entries, expected);
                assert_eq!(paged(query(app), limit + expected.len() / 4).await, expected);
                answers += 1;
            }
        }
    }
    parts.sort_by(|a, b| a.0.cmp(&b.0));
    assert!(answers > 0 && parts == expected);
}

#[tokio::test(start_paused = true)]
async fn prefixes_and_ranges_follow_a_model_through_crashes_and_spills() {
    for instances in [0, 1, 2] {
        let (job, uses) = (Job::new("usage"), Topic::<Text, i64>::json("uses"));
        let totals = job.read_keyed(&uses).count("totals");
        let days = job.map_state::<Text, i64, u32>("days");
        let (last, log) =
            (job.value_state::<Text, i64>("last"), job.list_state::<Text, i64>("log"));
        let _ = job.read_keyed(&uses).process_with::<()>(move |day, cx| {
            *days.get_or_insert_with(cx, &day, || 0) += 1;
            days.remove(cx, &(day + 1));
            last.set(cx, day);
            log.push(cx, day);
            Ok(())
        });
        let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
        let mut rng = fastrand::Rng::with_seed(instances);
        let (mut counts, mut by_day, mut lasts, mut logs) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for _ in 0..2 {
            let mut apps = Vec::new();
            for name in 0..instances.max(1) {
                let runtime = inline(&client).shards(3).state_memory(64 << 10);
                let runtime = runtime.state_dir(dir.path().join(name.to_string()));
                let runtime = if instances > 0 { runtime.as_cluster() } else { runtime };
                apps.push(runtime.start(&job).await.unwrap());
            }
            tokio::time::sleep(Duration::from_secs(20)).await;
            let name =
                |rng: &mut fastrand::Rng| Text::from(format!("c{}", rng.u32(..12) * rng.u32(..12)));
            let records = Vec::from_iter((0..600).map(|_| (name(&mut rng), rng.i64(-20..20))));
            for (key, day) in records.clone() {
                *counts.entry(key.clone()).or_default() += 1;
                *by_day.entry((key.clone(), day)).or_default() += 1;
                by_day.remove(&(key.clone(), day + 1));
                lasts.insert(key.clone(), day);
                logs.entry(key).or_default().push(day);
            }
            apps[0].send_all(&uses, records).await.unwrap();
            apps[0].drain().await.unwrap();

            let (who, limit) = (name(&mut rng), rng.usize(1..4));
            let is_c1 = |key: &Text| key.starts_with("c1");
            check(&apps, |it| it.query(&totals).prefix("c1"), (&counts, is_c1), limit).await;
            let within = |key: &Text| ("c2"..="c50").contains(&&**key);
            check(&apps, |it| it.query(&last).range("c2"..="c50"), (&lasts, within), limit).await;
            check(&apps, |it| it.query(&log), (&logs, |_| true), limit).await;
            check(&apps, |it| it.query(&log).starts_with("c1"), (&logs, is_c1), limit).await;
            let model = (&by_day, |key: &(Text, i64)| key.0 == who && (-5..7).contains(&key.1));
            check(&apps, |it| it.query(&days).prefix(&who).range(-5i64..7), model, limit).await;
            let model = (&by_day, |key: &(Text, i64)| key.0 == "c0");
            check(&apps, |it| it.query(&days).prefix("c0"), model, limit).await;
            let model = (&by_day, |key: &(Text, i64)| is_c1(&key.0));
            check(&apps, |it| it.query(&days).starts_with("c1"), model, limit).await;

            let error = apps[0].query(&days).prefix(&7u8).entries().await.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Invalid && error.to_string().contains("(text, i64)")
            );
            assert!(apps[0].query(&last).page(0).await.is_err());
            assert!(apps[0].query(&last).prefix("c").get("c0").await.is_err());
            for app in apps {
                app.abandon().await;
            }
        }
        assert!(files_in(dir.path()).len() > instances as usize, "nothing was spilled");
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_scan_sees_one_commit_while_rounds_go_on() {
    const KEYS: u32 = 40_000;
    let (job, numbers) = (Job::new("pairs"), Topic::<(), u32>::text("numbers").partitions(1));
    // The first key and the last always have the same count.
    let keys = job.read(&numbers).flat_map(|n, out| match n {
        0 => out.extend(0..KEYS),
        _ => out.extend([0, KEYS - 1]),
    });
    let counts = keys.key_by(|&key| key).count("counts");
    let app = inline(&Client::in_memory()).shards(2).start(&job).await.unwrap();
    app.send(&numbers, (), 0).await.unwrap();
    app.drain().await.unwrap();
    let (before, query) = (app.stats().rounds_committed, app.query(&counts));
    let mut scan = std::pin::pin!(query.entries());
    let entries = loop {
        // A round commits after each step of the scan.
        if let std::task::Poll::Ready(entries) = futures::poll!(&mut scan) {
            break entries.unwrap();
        }
        app.send(&numbers, (), 1).await.unwrap();
        app.drain().await.unwrap();
    };
    assert!(entries.iter().map(|it| it.0).eq(0..KEYS));
    assert_eq!([entries[0].1, entries[KEYS as usize - 1].1], [1, 1]);
    // Rounds have committed since the one that it saw.
    assert!(app.stats().rounds_committed > before + 1);
    assert!(app.query(&counts).get(&0).await.unwrap() > Some(entries[0].1));
}
