//! Semel's part in `interop/run capture`: brings the table `orders` into a topic, and says how that went.

use std::error::Error;
use std::time::Instant;

use semel::source::Postgres;
use semel::{Job, Runtime, Text, Topic};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
    customer_id: i64,
    cents: i64,
    status: Text,
    note: Option<Text>,
    placed_at: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, url, data_dir] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: capture-orders URL DATA_DIR".into());
    };
    // No peer has a reader of what it writes, so this job's input is another topic.
    let job = Job::new("bench");
    job.read(&Topic::<(), Text>::text("unused")).write(&Topic::text("unused-too"));
    let app = Runtime::embedded(data_dir).start(&job).await?;
    let source = Postgres::new(url)?.table("orders", &Topic::<i64, Order>::json("orders"));
    let began = Instant::now();
    let records = app.catch_up(&source).await?.records;
    println!("{records} {}", began.elapsed().as_secs_f64());
    Ok(app.shutdown().await?)
}
