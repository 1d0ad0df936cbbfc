use std::time::Duration;

use semel::client::Client;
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
            metrics.contains("semel_sink_lag_records{job_id=\"copier\",sink=\"db\"} 4"),
            count > 0
        );

        database.lock().is_down = false;
        sleep(Duration::from_secs(7)).await;
        assert_eq!(app.monitor().status().await.to_string(), "Running and caught up");
        database.assert_holds(count);
    }
}
