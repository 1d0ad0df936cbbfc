//! A tour of the client API: five things that go wrong, and why none of them does any harm.

use std::time::Duration;

use semel::client::testing::{Fault, Faults, Target};
use semel::client::{
    Client, ConsumerConfig, Error, Isolation, NewTopic, Producer, ProducerConfig, ProducerRecord,
    TopicPartition,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let client = Client::in_memory();
    for topic in ["retries", "aborts", "orders", "invoices", "zombies", "timeouts"] {
        client.admin().create_topic(NewTopic::new(topic)).await?;
    }
    deduplicated_retry(&client).await?;
    abort(&client).await?;
    rolled_back_offsets(&client).await?;
    fenced_zombie(&client).await?;
    timeout(&client).await?;
    client.close().await
}

async fn deduplicated_retry(client: &Client) -> Result<(), Error> {
    println!("1. A reply is lost, so the producer sends its record again.");
    let faults = Faults::new();
    faults.inject(Target::Write, Fault::LoseReply);
    let producer = faults.wrap(client)?.producer(ProducerConfig::new()).await?;
    write(&producer, "retries", "pay 5").await?;

    println!("   requests sent: {}", faults.seen(Target::Write));
    show(client, "retries", Isolation::ReadUncommitted).await
}

async fn abort(client: &Client) -> Result<(), Error> {
    println!("2. One transaction aborts and the next commits.");
    let producer = start(client, ProducerConfig::new().transactional_id("teller")).await?;
    producer.begin_transaction()?;
    write(&producer, "aborts", "mistake").await?;
    producer.abort_transaction().await?;
    producer.begin_transaction()?;
    write(&producer, "aborts", "correction").await?;
    producer.commit_transaction().await?;

    show(client, "aborts", Isolation::ReadUncommitted).await?;
    show(client, "aborts", Isolation::ReadCommitted).await
}

async fn rolled_back_offsets(client: &Client) -> Result<(), Error> {
    println!("3. Input offsets share the fate of the output.");
    write(&client.producer(ProducerConfig::new()).await?, "orders", "tea").await?;
    let orders = TopicPartition::new("orders", 0);
    let producer = start(client, ProducerConfig::new().transactional_id("billing")).await?;
    let config = ConsumerConfig::new().group("billing").isolation(Isolation::ReadCommitted);
    let mut consumer = client.consumer(config).await?;

    for ending in ["abort", "commit"] {
        // An abort moves no consumer. Assigning again goes back to the committed offset.
        consumer.assign([&orders]).await?;
        let order = consumer.recv().await?;
        producer.begin_transaction()?;
        producer.send_offsets("billing", consumer.positions()).await?;
        write(&producer, "invoices", &format!("invoice for order {}", order.offset)).await?;
        match ending {
            "abort" => producer.abort_transaction().await?,
            _ => producer.commit_transaction().await?,
        }
        let offset = client.admin().group_offsets("billing").await?.get(&orders);
        println!("   committed offset after the {ending}: {offset:?}");
    }
    show(client, "invoices", Isolation::ReadCommitted).await
}

async fn fenced_zombie(client: &Client) -> Result<(), Error> {
    println!("4. A producer stalls, is replaced, and wakes up.");
    let config = ProducerConfig::new().transactional_id("clerk");
    let zombie = start(client, config.clone()).await?;
    zombie.begin_transaction()?;
    write(&zombie, "zombies", "from the zombie").await?;

    let successor = start(client, config).await?;
    successor.begin_transaction()?;
    write(&successor, "zombies", "from its successor").await?;
    successor.commit_transaction().await?;

    let outcome = zombie.commit_transaction().await.map_err(|error| error.action());
    println!("   the zombie's commit: {outcome:?}");
    show(client, "zombies", Isolation::ReadCommitted).await
}

async fn timeout(client: &Client) -> Result<(), Error> {
    println!("5. An open transaction holds readers back until it times out.");
    let limit = Duration::from_millis(500);
    let config = ProducerConfig::new().transactional_id("sleeper").transaction_timeout(limit);
    let sleeper = start(client, config).await?;
    sleeper.begin_transaction()?;
    write(&sleeper, "timeouts", "never finished").await?;
    write(&client.producer(ProducerConfig::new()).await?, "timeouts", "waiting behind it").await?;

    let config = ConsumerConfig::new().isolation(Isolation::ReadCommitted);
    let mut consumer = client.consumer(config).await?;
    consumer.assign([TopicPartition::new("timeouts", 0)]).await?;
    println!("   first offset to arrive, after the wait: {}", consumer.recv().await?.offset);

    let outcome = sleeper.commit_transaction().await.map_err(|error| error.action());
    println!("   the late commit: {outcome:?}");
    show(client, "timeouts", Isolation::ReadCommitted).await
}

/// A transactional producer that has taken over its id.
async fn start(client: &Client, config: ProducerConfig) -> Result<Producer, Error> {
    let producer = client.producer(config).await?;
    producer.init_transactions().await?;
    Ok(producer)
}

/// Sends one record and waits until it is in the log.
async fn write(producer: &Producer, topic: &str, value: &str) -> Result<(), Error> {
    producer.send(ProducerRecord::new(topic).value(value)).await?;
    producer.flush().await
}

/// Prints what a new consumer finds in a topic.
async fn show(client: &Client, topic: &str, isolation: Isolation) -> Result<(), Error> {
    let mut consumer = client.consumer(ConsumerConfig::new().isolation(isolation)).await?;
    consumer.assign([TopicPartition::new(topic, 0)]).await?;
    let ends = consumer.end_offsets(&consumer.assignment()).await?;
    let mut values = Vec::new();
    while let Some(record) = consumer.recv_until(&ends).await? {
        values.push(String::from_utf8_lossy(&record.value.unwrap_or_default()).into_owned());
    }
    println!("   {isolation:?} sees {values:?}");
    Ok(())
}
