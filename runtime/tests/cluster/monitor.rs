use semel::client::testing::{Fault, Faults, Target};

use crate::support::*;

async fn reading(instance: &Instance, name: &str) -> f64 {
    let metrics = instance.app.monitor().metrics().await;
    metrics.iter().find(|metric| metric.name == name).unwrap().samples[0].value
}

#[tokio::test(start_paused = true)]
async fn an_instance_is_ready_once_it_has_its_shards_and_counts_only_its_own_work() {
    let cluster = Cluster::new(&counter().0, 1);
    let faults = Faults::new();
    faults.inject(Target::Group, Fault::DelayRequest(SECOND * 5));
    let runtime = cluster.runtime(&faults.wrap(&cluster.client).unwrap(), "first");
    let first = Instance { app: runtime.start(&cluster.job).await.unwrap(), faults };
    assert!(!first.app.monitor().status().await.is_ready());
    tokio::time::sleep(SECOND * 20).await;
    assert_eq!(reading(&first, "semel_shards").await, f64::from(SHARDS));

    let [second] = cluster.start_all(["second"]).await;
    cluster.produce("words", (0..30).map(|number| (number % 3, format!("w{number}")))).await;
    soon(first.app.drain()).await;
    let mut records = 0.0;
    for instance in [&first, &second] {
        assert_eq!(instance.app.monitor().status().await.to_string(), "Running and caught up");
        assert_eq!(reading(instance, "semel_shards").await, f64::from(SHARDS / 2));
        records += reading(instance, "semel_records_read_total").await;
    }
    assert_eq!((records, reading(&first, "semel_rebalances_total").await), (30.0, 2.0));
}
