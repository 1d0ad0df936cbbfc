//! Runs one transaction, and finds the records that it fails on.

use std::time::Duration;

use semel_client::Offsets;
use semel_operators::OnError;
use tokio::time::{Instant, timeout};

use super::member::Member;
use super::{Driver, call};
use crate::ErrorKind;
use crate::monitor::meter::Health;
use crate::sink::Commit;
use crate::sink::fault::Fault;
use crate::sink::raw::Raw;
use crate::sink::setback::Setback;
use crate::sink::store::{Load, Move, Open};

/// How long a database's locks are held for records that do not come.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
const SAVE: &str = "SAVEPOINT semel_batch";
const KEEP: &str = "RELEASE semel_batch";
const UNDO: &str = "ROLLBACK TO semel_batch; RELEASE semel_batch";

pub(super) struct Work {
    /// Where each member is to end.
    goal: Vec<Vec<i64>>,
    /// Without cuts: the member that moves, and its one batch.
    batch: Option<(usize, Vec<Raw>)>,
}

impl Work {
    /// `None` if no member is before the cut.
    pub fn up_to(members: &[Member], cut: &Offsets) -> Option<Self> {
        let goal_of = |member: &Member| {
            let offsets = member.reader.offsets();
            Vec::from_iter(offsets.iter().map(|(at, offset)| cut.get(at).unwrap_or(0).max(offset)))
        };
        let goal = Vec::from_iter(members.iter().map(goal_of));
        (goal != Self::reached(members, None).goal).then_some(Self { goal, batch: None })
    }

    /// To where the readers are.
    pub fn reached(members: &[Member], batch: Option<(usize, Vec<Raw>)>) -> Self {
        Self {
            goal: members.iter().map(|it| it.reader.position().offsets.clone()).collect(),
            batch,
        }
    }
}

impl Driver {
    pub(super) async fn write(&mut self, work: Work) -> Result<(), Setback> {
        // Or the loss of this disk would leave the sink ahead of the log. A cut can be as new as the job.
        match work.batch {
            Some(_) => self.job.outer_client.replicated().await?,
            None => self.job.client.replicated().await?,
        }
        // Also of members that stay where they are, since a failover may have taken them back.
        let moves = self.members.iter().zip(&work.goal).map(|(member, goal)| Move {
            sink: member.link.name.clone(),
            expected: member.stored.clone(),
            position: member.reader.position().moved_to(goal).encode(),
        });
        let (moves, link) = (Vec::from_iter(moves), self.members[0].link.clone());
        let _committing = link.committing.lock().await;
        let counts = match self.transact(work, &moves).await {
            Ok(Some(counts)) => counts,
            outcome => {
                self.store.reset().await;
                outcome?;
                tracing::info!("another writer has moved the position, so the sink stands by");
                self.stands_by = true;
                return Err(Setback::Resume);
            }
        };
        tracing::debug!(records = counts.iter().sum::<usize>(), "the sink stored a batch");
        self.worked();
        self.is_careful &= self.members.iter().any(|member| member.letters.has_any());
        for ((member, step), count) in self.members.iter_mut().zip(moves).zip(counts) {
            member.stored = Some(step.position);
            member.pace.passed(count);
            member.publish();
        }
        Ok(())
    }

    /// How many records each member has passed, or `None` after a conflict.
    async fn transact(
        &mut self,
        work: Work,
        moves: &[Move],
    ) -> Result<Option<Vec<usize>>, Setback> {
        let Some(open) = call(&self.health, self.store.begin(moves)).await? else {
            return Ok(None);
        };
        let (health, mut counts) = (&self.health, vec![0; moves.len()]);
        let mut transaction = Transaction { open, health, moves };
        let commit = match work.batch {
            Some((index, piece)) => {
                counts[index] = piece.len();
                transaction.store_batch((index, &mut self.members[index]), piece).await?
            }
            None => {
                for (index, (member, goal)) in self.members.iter_mut().zip(&work.goal).enumerate() {
                    while let Some(piece) = read(member, goal).await? {
                        counts[index] += piece.len();
                        transaction.add((index, member), piece, &mut self.is_careful).await?;
                        // So that a long transaction does not keep the job from its thread.
                        tokio::task::consume_budget().await;
                    }
                }
                transaction.commit_cut(self.members[0].on_error, &mut self.is_careful).await?
            }
        };
        Ok((commit == Commit::Stored).then_some(counts))
    }
}

async fn read(member: &mut Member, goal: &[i64]) -> Result<Option<Vec<Raw>>, Setback> {
    let piece = timeout(READ_TIMEOUT, member.reader.read_before(goal, member.pace.records())).await;
    piece.map_err(|_| {
        let topic = &member.link.topic;
        Setback::TryAgain(format!("committed records of topic {topic} cannot be read yet"))
    })?
}

struct Transaction<'a> {
    open: Box<dyn Open + 'a>,
    health: &'a Health,
    moves: &'a [Move],
}

impl Transaction<'_> {
    /// Commits one batch. If it is refused, ever smaller ones lead to the record and store those before it.
    async fn store_batch(
        mut self,
        (index, member): (usize, &mut Member),
        mut piece: Vec<Raw>,
    ) -> Result<Commit, Setback> {
        let load = decode(member, &mut piece, &self.moves[index], true)?;
        member.letters.flush().await?;
        let since = Instant::now();
        let outcome = call(self.health, async {
            if let Some(load) = load {
                self.open.write(index, load).await?;
            }
            self.open.commit().await
        });
        match note_time(member, &piece, outcome.await, since) {
            Err(Fault::Record(cause)) => {
                match &piece[..] {
                    [] => {
                        return Err(
                            Fault::Final(format!("its position was refused: {cause}")).into()
                        );
                    }
                    [record] => refuse(member, record, cause)?,
                    _ => member.pace.search(piece.len() / 2, piece.len()),
                }
                member.letters.flush().await.and(Err(Setback::Resume))
            }
            outcome => outcome.map_err(|fault| Setback::from(fault).of(&member.link.name)),
        }
    }

    /// Adds a batch on the way to a cut. With savepoints, a refused one is divided in this transaction.
    async fn add(
        &mut self,
        (index, member): (usize, &mut Member),
        piece: Vec<Raw>,
        is_careful: &mut bool,
    ) -> Result<(), Setback> {
        let mut pieces = vec![piece];
        while let Some(mut piece) = pieces.pop() {
            let Some(load) = decode(member, &mut piece, &self.moves[index], false)? else {
                continue;
            };
            let since = Instant::now();
            let outcome = self.write(index, load, *is_careful).await;
            let cause = match note_time(member, &piece, outcome, since) {
                Ok(()) => continue,
                Err(Fault::Record(cause)) => cause,
                Err(fault) => return Err(Setback::from(fault).of(&member.link.name)),
            };
            // An error that the user's code ignored in an earlier batch can show only now.
            if !std::mem::replace(is_careful, true) {
                return Err(Setback::Resume);
            }
            let count = piece.len();
            if let [record] = &piece[..] {
                refuse(member, record, cause)?;
            } else {
                pieces.extend([piece.split_off(count / 2), piece]);
            }
            if call(self.health, self.open.savepoint(UNDO)).await.is_err() {
                // The record took the whole transaction with it.
                member.pace.search(count / 2, count);
                return member.letters.flush().await.and(Err(Setback::Resume));
            }
        }
        member.letters.flush().await
    }

    async fn write(&mut self, index: usize, load: Load, is_careful: bool) -> Result<(), Fault> {
        if !is_careful {
            return call(self.health, self.open.write(index, load)).await;
        }
        call(self.health, async {
            self.open.savepoint(SAVE).await.map_err(|fault| Fault::Passing(fault.to_string()))?;
            self.open.write(index, load).await?;
            self.open.savepoint(KEEP).await
        })
        .await
    }

    async fn commit_cut(self, on_error: OnError, is_careful: &mut bool) -> Result<Commit, Setback> {
        match call(self.health, self.open.commit()).await {
            Err(Fault::Record(_)) if !std::mem::replace(is_careful, true) => Err(Setback::Resume),
            Err(Fault::Record(cause)) => {
                let cause = format!("its commit was refused, which shows no one record: {cause}");
                Err(match on_error {
                    OnError::Retry => Setback::TryAgain(cause),
                    _ => Setback::Stop(ErrorKind::Sink, cause),
                })
            }
            outcome => Ok(outcome?),
        }
    }
}

/// Takes what is set aside out of the piece, and decodes the rest, if there is any.
fn decode(
    member: &mut Member,
    piece: &mut Vec<Raw>,
    step: &Move,
    may_end_early: bool,
) -> Result<Option<Load>, Setback> {
    piece.retain(|record| !member.letters.leaves_out(record));
    let (load, failures) = (member.decode)(piece, step);
    let unread = Vec::from_iter(failures.iter().map(|(index, _)| *index));
    for (index, error) in failures {
        let said = format!("cannot read {}: {error}", piece[index].source());
        match Fault::of(error) {
            Fault::Passing(_) | Fault::Slow(_) => return Err(Setback::TryAgain(said)),
            Fault::Final(_) => return Err(Setback::from(Fault::Final(said)).of(&step.sink)),
            // The records before it are stored first.
            Fault::Record(_)
                if may_end_early && index > 0 && member.on_error != OnError::DeadLetter =>
            {
                member.pace.search(index, index);
                return Err(Setback::Resume);
            }
            Fault::Record(cause) => member.refuse(&piece[index], cause, said)?,
        }
    }
    let mut indexes = 0..;
    piece.retain(|_| indexes.next().is_some_and(|index| unread.binary_search(&index).is_err()));
    Ok((!piece.is_empty()).then_some(load))
}

fn refuse(member: &mut Member, record: &Raw, cause: String) -> Result<(), Setback> {
    let said = format!("the record at {} was refused: {cause}", record.source());
    member.refuse(record, cause, said)
}

fn note_time<T>(
    member: &mut Member,
    piece: &[Raw],
    outcome: Result<T, Fault>,
    since: Instant,
) -> Result<T, Fault> {
    match &outcome {
        Ok(_) => member.pace.took(piece.len(), since.elapsed()),
        Err(Fault::Slow(_)) if !piece.is_empty() => {
            member.pace.timed_out(piece.len(), since.elapsed());
        }
        Err(_) => {}
    }
    outcome
}
