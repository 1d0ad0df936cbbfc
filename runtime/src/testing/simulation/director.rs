//! Plays a script in a simulated world.

use semel_client::{Client, Offsets, ProducerConfig, TopicPartition};

use super::script::{FEEDER, Script, Step};
use super::world::{Goal, World};
use crate::Error;
use crate::job::topics::committed_from_start;

/// Commits each released record once, in transactions that count them. Some it aborts, and sends again.
pub(super) async fn feed(world: &World<'_>, client: &Client) -> Result<(), Error> {
    world.until(|| world.job_topics.get()).await;
    let producer = client.producer(ProducerConfig::new().transactional_id(FEEDER)).await?;
    producer.init_transactions().await?;
    let counter = TopicPartition::new(FEEDER, 0);
    let group = client.consumer(committed_from_start().group(FEEDER)).await?;
    let committed = group.committed(std::slice::from_ref(&counter)).await?.get(&counter);
    // The broker may forget a group that has rested through a long step.
    let mut fed = committed.map_or(world.fed.get(), |count| count as usize);
    loop {
        world.set(&world.fed, fed.max(world.fed.get()));
        let released = || world.released.get().min(world.held_from.get());
        let released = world.until(|| Some(released()).filter(|&it| it > fed)).await;
        let most = (released - fed).min(world.conditions.chunk_records);
        let count = if world.conditions.is_clean() { most } else { world.pick(1..most + 1) };
        producer.begin_transaction()?;
        for record in &world.scenario.script.records[fed..fed + count] {
            record.send(&producer).await?;
        }
        producer
            .send_offsets(FEEDER, Offsets::from_iter([(counter.clone(), (fed + count) as i64)]))
            .await?;
        if world.mischief(4) {
            producer.flush().await?;
            world.pause().await;
            if world.mischief(2) {
                producer.abort_transaction().await?;
                world.count("aborted input");
                continue;
            }
        }
        producer.commit_transaction().await?;
        fed += count;
        world.pause().await;
    }
}

impl Script {
    /// Takes the steps in turn, from the world's place on.
    pub async fn direct(&self, world: &World<'_>) {
        world.until(|| world.job_topics.get()).await;
        while let Some(step) = self.steps.get(world.place.get().step) {
            match *step {
                Step::FeedUpTo(count) => {
                    world.set(&world.released, count);
                    world.until(|| (world.fed.get() >= count).then_some(())).await;
                }
                Step::Advance(time) => tokio::time::advance(time).await,
                Step::Operate(ref operation) => {
                    world.set(&world.turn, world.turn.get() + 1);
                    while !Box::pin(operation.perform(world)).await {
                        pursue(world, false).await;
                    }
                }
                Step::Drain | Step::Finish => {
                    let follows_input = |step| matches!(self.steps[step], Step::FeedUpTo(_));
                    let finishes = matches!(step, Step::Finish);
                    pursue(world, finishes).await;
                    // An instance that was fenced unawares knows how far the input is read, but not of
                    // the timers that its rival has set.
                    while world.has_had_zombie_job.get()
                        && (finishes || !follows_input(world.place.get().step - 1))
                    {
                        world.replace_processes();
                        pursue(world, finishes).await;
                    }
                }
            }
            world.update_place(|place| place.step += 1);
        }
    }
}

/// Has the job drain or finish.
async fn pursue(world: &World<'_>, finishes: bool) {
    world.set(&world.goal, Some(Goal { number: world.number(), finishes }));
    world.until(|| world.goal.get().is_none().then_some(())).await;
}
