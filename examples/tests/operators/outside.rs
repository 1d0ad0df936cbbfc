//! What enters and leaves a job other than through its topics.

use std::fs;

use semel::sink::Files;
use semel::{Error, FileSource, Import, Runtime, StoredJob, Text, Topic};

use crate::rig::Rig;

pub async fn a_file_reaches_a_sink_once_through_restarts(rig: &Rig) -> Result<(), Error> {
    let (job, dir) = (rig.job(), tempfile::tempdir().unwrap());
    let numbers = Topic::<(), Text>::text(rig.name("in")).partitions(2);
    let doubled = Topic::<(), u32>::json(rig.name("out")).partitions(2);
    job.read(&numbers).try_map(|text| text.parse::<u32>().map(|n| n * 2)).write(&doubled);
    let (input, output) = (dir.path().join("numbers"), dir.path().join("out"));
    for count in [300, 700] {
        fs::write(&input, String::from_iter((0..count).map(|n| format!("{n}\n")))).unwrap();
        let app = rig.start(&job).await?;
        for instance in app.all() {
            instance.sink("files", &doubled, Files::json_lines(&output)).await?;
        }
        app.load(&numbers, FileSource::text(&input)).await?;
        app.drain().await?;
        app.stop().await?;

        let files = fs::read_dir(&output).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
        let text = String::from_iter(files.map(|path| fs::read_to_string(path).unwrap()));
        let mut found = Vec::from_iter(text.lines().map(|line| line.parse::<u32>().unwrap()));
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter((0..count).map(|n| n * 2)));
    }
    Ok(())
}

pub async fn state_moves_here_and_back_with_other_shards(rig: &Rig) -> Result<(), Error> {
    let (job, dir, input) = (rig.job(), tempfile::tempdir().unwrap(), rig.topic("in"));
    let sums = job.read_keyed(&input).sum("sums", |&amount: &u32| amount);
    let keys = ["a", "b", "c", "d", "e", "f", "g"];
    let [there, back] = ["there", "back"].map(|name| dir.path().join(name));

    let home = semel::client::Client::in_memory();
    let app = Runtime::on(&home).shards(5).start(&job).await?;
    app.send_all(&input, keys.map(|key| (key.into(), 1))).await?;
    app.drain().await?;
    app.shutdown().await?;
    StoredJob::export(&home, &job.name(), &there).await?;

    let client = rig.client().await?;
    Import::new(&there).shards(2).run(&client).await?;
    client.close().await?;
    let app = rig.start(&job).await?;
    app.put(&input, keys.map(|key| (key, 10))).await?;
    app.drain().await?;
    app.stop().await?;

    let (client, home) = (rig.client().await?, semel::client::Client::in_memory());
    StoredJob::export(&client, &job.name(), &back).await?;
    client.close().await?;
    Import::new(&back).shards(3).run(&home).await?;
    let app = Runtime::on(&home).start(&job).await?;
    app.send_all(&input, keys.map(|key| (key.into(), 100))).await?;
    app.drain().await?;
    assert_eq!(app.query(&sums).entries().await?, keys.map(|key| (key.into(), 111)));
    app.shutdown().await
}
