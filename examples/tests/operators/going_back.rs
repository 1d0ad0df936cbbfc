//! Queries of ranges, savepoints and changes of shards.

use std::collections::BTreeMap;

use semel::{Error, Rewind, Text};

use crate::rig::Rig;

pub async fn a_job_is_scanned_saved_and_rewound_to_other_shards(rig: &Rig) -> Result<(), Error> {
    let (job, input) = (rig.job(), rig.topic::<u32>("in"));
    let sums = job.read_keyed(&input).sum("sums", |&amount| amount);
    let owned =
        |rows: &[(&str, u32)]| Vec::from_iter(rows.iter().map(|&(key, it)| (Text::from(key), it)));
    sums.write(&rig.topic("sums"));
    let running = rig.start(&job).await?;
    let saved = [("a", 1), ("ba", 2), ("bb", 3), ("bc", 4), ("bd", 5), ("c", 6)];
    running.put(&input, saved).await?;
    running.drain().await?;
    for app in running.all() {
        let first = app.query(&sums).prefix("b").page(3).await?;
        let rest = app.query(&sums).prefix("b").resume(first.next).page(3).await?;
        assert_eq!(
            ([first.entries, rest.entries].concat(), rest.next),
            (owned(&saved[1..5]), None)
        );
    }
    let savepoint = running.savepoint().await?;
    running.put(&input, [("a", 100), ("new", 100)]).await?;
    running.drain().await?;
    running.stop().await?;

    let client = rig.client().await?;
    Rewind::new(job.name(), savepoint.id).run(&client).await?;
    client.close().await?;
    let fixed = rig.job();
    let sums = fixed.read_keyed(&input).filter_map_values(|it| (it < 100).then_some(it));
    let sums = sums.sum("sums", |&amount| amount);
    let rows = semel::Topic::<Text, u32>::json(rig.name("sums"));
    sums.write(&rows);
    let app = rig.runtime().shards(3).start(&fixed).await?;
    app.drain().await?;
    assert_eq!(app.query(&sums).entries().await?, owned(&saved));
    let written = app.read(&rig.topic::<Option<u32>>("sums")).await?;
    let latest = BTreeMap::from_iter(written).into_iter().filter_map(|(key, it)| Some((key, it?)));
    assert_eq!(Vec::from_iter(latest), owned(&saved));
    app.shutdown().await
}
