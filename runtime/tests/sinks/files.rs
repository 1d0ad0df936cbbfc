use std::fs;
use std::path::Path;

use semel::client::{Client, NewTopic};
use semel::sink::Files;
use semel::{ErrorKind, Topic};
use serde::{Deserialize, Serialize};

use crate::support::*;

/// Takes the files that have appeared, as the program downstream would.
fn collect(directory: &Path) -> String {
    let mut paths = Vec::from_iter(fs::read_dir(directory).unwrap().map(|it| it.unwrap().path()));
    paths.retain(|path| !path.file_name().unwrap().to_string_lossy().starts_with('.'));
    paths.sort();
    let content = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    paths.iter().for_each(|path| fs::remove_file(path).unwrap());
    content
}

fn lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

async fn run(
    client: &Client,
    directory: &Path,
    numbers: std::ops::Range<u64>,
) -> Result<(), semel::Error> {
    let app = start(client).await;
    if !numbers.is_empty() {
        send(&app, numbers).await;
    }
    app.drain().await?;
    app.sink("files", &output(), Files::json_lines(directory)).await?;
    app.drain().await?;
    app.shutdown().await
}

#[tokio::test(start_paused = true)]
async fn a_file_appears_once_wherever_a_crash_comes() {
    let (client, temporary) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let directory = temporary.path();
    run(&client, directory, 0..5).await.unwrap();
    assert_eq!(collect(directory), lines(0..5));

    // Before the commit: half of the next file is staged.
    fs::write(directory.join(".copier.files.2.staged"), "5\n6").unwrap();
    run(&client, directory, 0..0).await.unwrap();
    assert_eq!(collect(directory), "");
    run(&client, directory, 5..9).await.unwrap();

    // After the commit: the file does not have its name yet.
    let published = directory.join("copier.files-0000000002.jsonl");
    fs::rename(published, directory.join(".copier.files.2.staged")).unwrap();
    for expected in [lines(5..9), String::new()] {
        run(&client, directory, 0..0).await.unwrap();
        assert_eq!(collect(directory), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn two_writers_share_a_directory() {
    let (client, directory) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let mut apps = Vec::new();
    for _ in 0..2 {
        let runtime = semel::Runtime::on(&client).threads(0).as_cluster();
        let app = runtime.start(&copier()).await.unwrap();
        app.sink("files", &output(), Files::json_lines(directory.path())).await.unwrap();
        app.drain().await.unwrap();
        apps.push(app);
    }
    for step in 0..4 {
        send(&apps[0], step * 3..step * 3 + 3).await;
        for app in &apps {
            app.drain().await.unwrap();
        }
    }
    assert_eq!(collect(directory.path()), lines(0..12));
}

#[tokio::test(start_paused = true)]
async fn no_file_is_overwritten() {
    let (client, directory) = (Client::in_memory(), tempfile::tempdir().unwrap());
    fs::write(directory.path().join("copier.files-0000000001.jsonl"), "mine\n").unwrap();
    let error = run(&client, directory.path(), 0..3).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Sink && error.to_string().contains("in the way"), "{error}");
    assert_eq!(collect(directory.path()), "mine\n");
}

#[tokio::test(start_paused = true)]
async fn csv_cells_cannot_run_as_formulas() {
    #[derive(Serialize, Deserialize)]
    struct Row {
        note: String,
        #[serde(rename = "@cents")]
        cents: i64,
    }
    let cases = [
        ("=1+1", r#""'=1+1""#),
        ("+SUM(A1)", r#""'+SUM(A1)""#),
        ("-2+3", r#""'-2+3""#),
        ("@A1", r#""'@A1""#),
        (" \t\r=A1", "\"' \t\r=A1\""),
        ("＝A1", r#""'＝A1""#),
        ("a\",=A1\n=A2", "\"a\"\",=A1\n=A2\""),
        ("a=b", r#""a=b""#),
        ("", r#""""#),
    ];
    let (app, directory) = (start(&Client::in_memory()).await, tempfile::tempdir().unwrap());
    let rows = Topic::<(), Row>::json("rows").partitions(1);
    app.sink("csv", &rows, Files::csv(directory.path())).await.unwrap();
    let values = cases.map(|(note, _)| ((), Row { note: note.into(), cents: -5 }));
    app.send_all(&rows, values).await.unwrap();
    app.drain().await.unwrap();
    let expected = String::from_iter(cases.map(|(_, cell)| format!("{cell},-5\n")));
    assert_eq!(collect(directory.path()), format!("\"note\",\"'@cents\"\n{expected}"));
}

#[tokio::test(start_paused = true)]
async fn a_json_sink_gets_exact_floats_and_tombstones_and_never_nan() {
    let (app, directory) = (start(&Client::in_memory()).await, tempfile::tempdir().unwrap());
    let means = Topic::<u8, Option<f64>>::json("means").partitions(1);
    app.sink("means", &means, Files::json_lines(directory.path())).await.unwrap();
    app.send(&means, 1, Some(90.28571428571429)).await.unwrap();
    assert_eq!(app.send(&means, 1, Some(f64::NAN)).await.unwrap_err().kind(), ErrorKind::Step);
    app.delete(&means, 1).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(collect(directory.path()), "90.28571428571429\nnull\n");

    let ratios = Topic::<(), f64>::text("ratios");
    app.sink("ratios", &ratios, Files::json_lines(directory.path())).await.unwrap();
    app.send(&ratios, (), f64::INFINITY).await.unwrap();
    let error = app.drain().await.unwrap_err().to_string();
    assert!(error.contains("inf cannot be written as JSON"), "{error}");
    assert_eq!(collect(directory.path()), "");
}

#[tokio::test(start_paused = true)]
async fn csv_cells_keep_their_columns_and_text_stays_text() {
    #[derive(Serialize, Deserialize)]
    struct Row {
        zip: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        debit: Option<i64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        credit: Option<f64>,
    }
    let (app, directory) = (start(&Client::in_memory()).await, tempfile::tempdir().unwrap());
    let rows = Topic::<u8, Option<Row>>::json("rows").partitions(1);
    let row = |zip: &str, debit, credit| (1, Some(Row { zip: zip.into(), debit, credit }));
    app.client().admin().create_topic(NewTopic::new("rows")).await.unwrap();
    app.delete(&rows, 1).await.unwrap();
    app.send_all(&rows, [row("02134", Some(30), None), row("1e5", None, Some(70.0))])
        .await
        .unwrap();
    app.sink("csv", &rows, Files::csv(directory.path())).await.unwrap();
    app.drain().await.unwrap();
    let header = "\"zip\",\"debit\",\"credit\"\n";
    assert_eq!(collect(directory.path()), format!("{header},,\n\"02134\",30,\n\"1e5\",,70.0\n"));
    app.delete(&rows, 1).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(collect(directory.path()), format!("{header},,\n"));
}
