use std::time::Duration;

use semel::client::Client;
use semel::{App, OnError, Runtime};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_sink_that_cannot_reach_its_database_says_so_until_it_can() {
    // With nothing to store, it is back as soon as it has read its position.
    for count in [0, 3] {
        let database = Database::default();
        database.lock().is_down = count == 0;
        let app = start_with(&Client::in_memory(), &database).await;
        sleep(Duration::from_secs(1)).await;
        database.lock().is_down = true;
        send(&app, 0..count).await;
        sleep(Duration::from_secs(20)).await;
        let said = app.monitor().status().await.to_string();
        assert!(said.starts_with("Stuck: sink `db` cannot store its records"), "{said}");
        assert!(said.contains("cannot reach its database") && said.contains(": down."), "{said}");
        let metrics = app.monitor().metrics().await.to_string();
        assert!(metrics.contains("semel_stuck{job_id=\"copier\",reason=\"sink\"} 1"), "{metrics}");
        assert_eq!(
            metrics.contains("semel_sink_lag_records{job_id=\"copier\",sink=\"db\"} 3\n"),
            count > 0
        );

        database.lock().is_down = false;
        sleep(Duration::from_secs(7)).await;
        assert_eq!(app.monitor().status().await.to_string(), "Running and caught up");
        database.assert_holds(count);
    }
}

async fn reading(app: &App, name: &str) -> f64 {
    let metrics = app.monitor().metrics().await;
    metrics.iter().find(|metric| metric.name == name).unwrap().samples[0].value
}

#[tokio::test(start_paused = true)]
async fn a_sinks_lag_has_no_markers_however_many_rounds_it_misses() {
    let database = Database::default();
    let app = start_with(&Client::in_memory(), &database).await;
    send(&app, 0..1).await;
    app.drain().await.unwrap();
    assert_eq!(reading(&app, "semel_sink_lag_records").await, 0.);
    database.lock().is_down = true;
    for number in 1..200 {
        send(&app, number..number + 1).await;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(reading(&app, "semel_sink_lag_records").await, number as f64);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sinks_dead_letters_are_counted() {
    let (job, database) = (copier().on_error(OnError::DeadLetter), Database::default());
    database.lock().refuses = Some(1);
    let app = Runtime::on(&Client::in_memory()).threads(0).start(&job).await.unwrap();
    app.sink("db", &output(), database.clone()).await.unwrap();
    app.send_all(&input(), [0, 1, 1, 2].map(|number| ((), number))).await.unwrap();
    app.drain().await.unwrap();
    for name in ["semel_dead_letters_total", "semel_dead_letters_waiting"] {
        assert_eq!(reading(&app, name).await, 2., "{name}");
    }
}
