//! `semel state`.

use clap::{Args, Subcommand, value_parser};
use semel::Cursor;
use semel::cli::process::{Failure, say};
use semel::client::Client;
use semel::internal::{StoredState, WrittenScan, is_hidden};

use crate::output::print;
use crate::target::{IfMissing, Target};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Args)]
pub struct State {
    #[command(subcommand)]
    action: Action,
    /// The output is always JSON
    #[arg(long, global = true, hide = true)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// Print the value of one key
    Get {
        #[command(flatten)]
        store: Store,
        /// An argument for each part of the key; @ is an optional part that is missing
        #[arg(allow_negative_numbers = true)]
        key: Vec<String>,
    },
    /// Print entries in the order of their keys, one on each line
    Scan {
        #[command(flatten)]
        store: Store,
        #[command(flatten)]
        keys: Keys,
    },
}

#[derive(Args)]
struct Store {
    /// The job's id
    job: String,
    /// The store's name, as `semel job describe` lists it
    store: String,
}

#[derive(Args)]
#[command(about = None, long_about = None)]
struct Keys {
    /// The key's first part; repeat it for the next. A last part that is text need only start so
    #[arg(long, value_name = "PART", allow_negative_numbers = true)]
    prefix: Vec<String>,
    /// The part after the prefix is text that starts so
    #[arg(long, value_name = "TEXT")]
    starts_with: Option<String>,
    /// The part after the prefix is at least this; repeat it for the next
    #[arg(long, value_name = "PART", allow_negative_numbers = true)]
    from: Vec<String>,
    /// The part after the prefix is less than this; repeat it for the next
    #[arg(long, value_name = "PART", allow_negative_numbers = true)]
    before: Vec<String>,
    /// Print at most so many entries
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Go on where a scan has reached its limit
    #[arg(long)]
    cursor: Option<Cursor>,
}

impl State {
    pub async fn run(self) -> Result<(), Failure> {
        let Self { action, target, .. } = self;
        let work = async |client: &Client| action.run(client).await;
        target.unchanged_if(true).with_client(IfMissing::Fail, work).await
    }
}

impl Action {
    async fn run(self, client: &Client) -> Result<(), Failure> {
        let (Self::Get { store: Store { job, store }, .. }
        | Self::Scan { store: Store { job, store }, .. }) = &self;
        let (state, name) = (StoredState::open(client, job, store).await?, store.clone());
        let mut out = String::new();
        let mut write = |json: &str| {
            for character in json.chars() {
                // JSON allows some in its strings that a terminal acts on.
                match is_hidden(character) && character != '\n' {
                    true => out += &format!("\\u{:04x}", u32::from(character)),
                    false => out.push(character),
                }
            }
            match out.len() >= BUFFER_BYTES {
                true => print(std::mem::take(&mut out).as_bytes()),
                false => Ok(()),
            }
        };
        let printed = match self {
            Self::Get { key, .. } => match state.get(&key, &mut write).await? {
                printed if printed.entries > 0 => printed,
                _ => return Err(format!("`{name}` has no such key").into()),
            },
            Self::Scan {
                keys: Keys { prefix, starts_with, from, before, limit, cursor }, ..
            } => {
                let scan = WrittenScan { prefix, starts_with, from, before, cursor, limit };
                state.scan(scan, &mut write).await?
            }
        };
        print(out.as_bytes())?;
        if printed.has_old_versions {
            say("note: values from before an `upgrade_store` are shown as they are stored");
        }
        if let Some(cursor) = printed.next {
            say(&format!("note: there is more; go on with --cursor {cursor}"));
        }
        Ok(())
    }
}
