//! Records that the database refuses, and a database that goes back in time.

use std::time::Duration;

use semel::client::Client;
use semel::sink::{Batch, Sqlite};
use semel::{App, ErrorKind, OnError, Runtime, StepError};
use tokio::time::sleep;

use super::File;
use crate::support::*;

const INSERT: &str = "INSERT INTO numbers VALUES (?)";

fn refusing(how: &str) -> File {
    File::new(&format!(
        "CREATE TABLE numbers (n); CREATE TRIGGER odd BEFORE INSERT ON numbers \
         WHEN new.n IN (3, 4, 11) BEGIN SELECT raise({how}, 'not that one'); END"
    ))
}

/// Its code ignores errors if `is_careless`, and fails for now at `breaks_at`.
async fn start_on(
    (client, file): (&Client, &File),
    on_error: OnError,
    (is_careless, breaks_at): (bool, Option<u64>),
) -> App {
    let app = Runtime::on(client).threads(0).start(&copier().on_error(on_error)).await.unwrap();
    let sink = Sqlite::new(&file.path, move |transaction, batch: &Batch<(), u64>| {
        for record in batch {
            if Some(record.value) == breaks_at {
                return Err(StepError::try_again("it broke"));
            }
            if let (Err(error), false) =
                (transaction.execute(INSERT, [record.value as i64]), is_careless)
            {
                return Err(error.into());
            }
        }
        Ok(())
    });
    app.sink("db", &output(), sink).await.unwrap();
    app
}

fn numbers(file: &File) -> String {
    file.rows("SELECT n FROM numbers ORDER BY rowid").join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_refused_record_stops_the_job_with_nothing_of_its_transaction_stored() {
    for (how, is_careless) in [("ABORT", false), ("ROLLBACK", false), ("ROLLBACK", true)] {
        let (client, file) = (Client::in_memory(), refusing(how));
        let app = start_on((&client, &file), OnError::Stop, (is_careless, None)).await;
        app.send_all(&output(), (0..8).map(|number| ((), number))).await.unwrap();
        let error = app.drain().await.unwrap_err().to_string();
        assert!(error.contains("partition 0, offset 3 was refused"), "{error}");
        assert_eq!(numbers(&file), "", "{how}");

        file.run("DROP TRIGGER odd");
        start_on((&client, &file), OnError::Stop, (is_careless, None)).await.drain().await.unwrap();
        assert_eq!(numbers(&file), "0 1 2 3 4 5 6 7");
    }
}

#[tokio::test(start_paused = true)]
async fn refused_records_are_set_aside_once_and_the_others_stored_once() {
    for (how, is_careless) in [("ABORT", false), ("ROLLBACK", false), ("ROLLBACK", true)] {
        let (client, file) = (Client::in_memory(), refusing(how));
        let app = start_on((&client, &file), OnError::DeadLetter, (is_careless, Some(13))).await;
        send(&app, 0..14).await;
        sleep(Duration::from_secs(5)).await;
        app.abandon().await;

        let app = start_on((&client, &file), OnError::DeadLetter, (is_careless, None)).await;
        app.drain().await.unwrap();
        assert_eq!(numbers(&file), "0 1 2 5 6 7 8 9 10 12 13", "{how}");
        let letters = letters(&app).await;
        assert_eq!(Vec::from_iter(letters.iter().map(value)), ["3", "4", "11"], "{how}");
        let cause = if is_careless { "was rolled back" } else { "not that one" };
        assert!(header(&letters[0], "error").contains(cause));
    }
}

#[tokio::test(start_paused = true)]
async fn no_record_is_blamed_for_a_missing_table() {
    let (client, file) = (Client::in_memory(), File::new(""));
    let app = start_on((&client, &file), OnError::DeadLetter, (false, None)).await;
    send(&app, 0..3).await;
    let error = app.drain().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Sink && error.to_string().contains("no such table"),
        "{error}"
    );
    assert_eq!(letters(&app).await.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_idle_sink_fills_the_gap_when_its_database_goes_back() {
    let (client, file) = (Client::in_memory(), refusing("ABORT"));
    let app = start_on((&client, &file), OnError::DeadLetter, (false, None)).await;
    send(&app, 0..1).await;
    app.drain().await.unwrap();
    file.run("CREATE TABLE earlier AS SELECT * FROM semel_positions");
    send(&app, 1..7).await;
    app.drain().await.unwrap();
    file.run("DELETE FROM numbers WHERE n > 0; REPLACE INTO semel_positions SELECT * FROM earlier");
    sleep(Duration::from_secs(3)).await;
    assert_eq!(numbers(&file), "0 1 2 5 6");
    assert_eq!(Vec::from_iter(letters(&app).await.iter().map(value)), ["3", "4"]);
}
