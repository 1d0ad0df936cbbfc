//! Loads and follows files on virtual time, while they are changed at random and the reader is killed.
//!
//! Every line is written once, so the model is short: no line is ever loaded twice, a named log keeps its
//! order, and in the end all are loaded. Only a banner, which some logs start each file with, is not counted.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use semel_operators::Header;

use super::disk::OpenFile;
use super::known::{Entry, Known};
use super::options::{FileFormat, Options};
use super::reader::{Outlook, Output, Reader, SETTLE};
use super::text::Plan;

const KILLED: &str = "killed";
const BANNER: &str = "start";
/// In these, a file with only the banner lies beside a copy that lacks its last line.
const BANNER_SEEDS: [u64; 5] = [101, 359, 365, 2765, 2801];

#[derive(Default)]
struct Topic {
    lines: Vec<String>,
    positions: HashMap<Vec<u8>, Vec<u8>>,
    /// The reader dies in the commit after so many.
    commits_left: Option<usize>,
}

struct Transaction(Rc<RefCell<Topic>>, Vec<String>);

impl Output for Transaction {
    fn push(&mut self, _: u64, value: &[u8], _: &[Header<'_>]) -> Result<bool, String> {
        self.1.push(String::from_utf8(value.into()).unwrap());
        Ok(self.1.len() < 3)
    }

    fn commit(&mut self, entries: Vec<Entry>, _: &OpenFile) -> Result<(), String> {
        let topic = &mut *self.0.borrow_mut();
        if let Some(left) = &mut topic.commits_left {
            *left = left.checked_sub(1).ok_or(KILLED)?;
        }
        topic.lines.extend(self.1.drain(..).filter(|it| it != BANNER));
        topic
            .positions
            .extend(entries.iter().map(|it| (it.key.clone(), serde_json::to_vec(it).unwrap())));
        Ok(())
    }
}

struct World {
    rng: Rng,
    dir: tempfile::TempDir,
    /// The directory, a glob, or the one log.
    source: PathBuf,
    /// The name of each log's newest file, and the lines that it was given.
    logs: Vec<(String, usize)>,
    /// Lines that a truncation has destroyed, which may or may not have been read.
    destroyed: BTreeSet<String>,
    topic: Rc<RefCell<Topic>>,
    follower: Option<Reader<Transaction>>,
    has_banner: bool,
    now: Instant,
    story: Vec<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            rng: Rng::with_seed(seed),
            source: dir.path().join(["", "*", "log"][seed as usize % 3]),
            dir,
            logs: vec![("log".into(), 0)],
            destroyed: BTreeSet::new(),
            topic: Rc::default(),
            follower: None,
            has_banner: seed % 6 == 5,
            now: Instant::now(),
            story: vec![format!("seed {seed}")],
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        File::options()
            .create(true)
            .append(true)
            .open(self.path(name))
            .unwrap()
            .write_all(bytes)
            .unwrap();
    }

    fn start(&self, name: &str) {
        if self.has_banner {
            self.write(name, format!("{BANNER}\n").as_bytes());
        }
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn reader(&self, follows: bool) -> Reader<Transaction> {
        let options = Options { format: Some(FileFormat::Text), follows, ..Options::default() };
        let plan = Plan { options: options.into(), typed: None, max_record_bytes: 1000 };
        let known = Known::new(&self.topic.borrow().positions, &HashMap::new(), 1, |_| 0).unwrap();
        Reader::new(&self.source, plan, known, Transaction(self.topic.clone(), Vec::new()))
    }

    /// Gives `None` if the reader was killed.
    fn look(&mut self, reader: &mut Reader<Transaction>) -> Option<Outlook> {
        self.now += Duration::from_millis(100);
        match reader.look(self.now) {
            Err(error) if error.to_string().contains(KILLED) => None,
            looked => {
                Some(looked.unwrap_or_else(|error| panic!("{error}\n{}", self.story.join("\n"))))
            }
        }
    }

    /// A follower may look, or be killed, between any two steps of a change.
    fn meanwhile(&mut self, step: &str) {
        self.story.push(format!("  {step}"));
        for _ in 0..self.rng.usize(..3) {
            let Some(mut follower) = self.follower.take() else { return };
            let commits_left = (self.rng.u8(..8) == 0).then(|| self.rng.usize(..3));
            self.topic.borrow_mut().commits_left = commits_left;
            let survives = self.look(&mut follower).is_some() && self.rng.u8(..12) > 0;
            self.story.push(format!(
                "    look, {} lines, survives: {survives}",
                self.topic.borrow().lines.len()
            ));
            self.follower = Some(if survives { follower } else { self.reader(true) });
        }
    }

    fn load(&mut self, commits_left: Option<usize>) {
        self.topic.borrow_mut().commits_left = commits_left;
        let mut reader = self.reader(false);
        let ends = (0..2000).any(|_| self.look(&mut reader).is_none_or(|it| it == Outlook::Done));
        assert!(ends, "the load does not end\n{}", self.story.join("\n"));
        self.story.push(format!("load, {} lines", self.topic.borrow().lines.len()));
    }

    fn next_line(&mut self, log: usize) -> String {
        self.logs[log].1 += 1;
        format!("{log} {}", self.logs[log].1)
    }

    fn append(&mut self, log: usize, name: &str) {
        for _ in 0..self.rng.usize(1..5) {
            let line = self.next_line(log) + "\n";
            let (start, end) = line.as_bytes().split_at(self.rng.usize(..line.len()));
            self.write(name, start);
            self.meanwhile("half a line");
            self.write(name, end);
        }
    }

    /// Writes a file in two steps.
    fn copy(&mut self, bytes: &[u8], to: &str) {
        let (start, end) = bytes.split_at(self.rng.usize(..=bytes.len()));
        for part in [start, end] {
            self.write(to, part);
            self.meanwhile(&format!("{} bytes to {to}", part.len()));
        }
    }

    fn shift(&mut self, name: &str) {
        for number in (1..40).rev() {
            for ending in ["", ".gz"] {
                let from = format!("{name}.{number}{ending}");
                if self.path(&from).exists() {
                    self.rename(&from, &format!("{name}.{}{ending}", number + 1));
                    self.meanwhile(&format!("shifted {from}"));
                }
            }
        }
    }

    fn change(&mut self, is_named: bool) {
        let log = self.rng.usize(..self.logs.len());
        let (name, choice) = (self.logs[log].0.clone(), self.rng.u8(..10));
        let (rotated, content) = (format!("{name}.1"), fs::read(self.path(&name)).unwrap());
        self.story.push(format!("change {choice} of {name}"));
        match choice {
            0 if !content.is_empty() => {
                self.shift(&name);
                self.rename(&name, &rotated);
                self.meanwhile("rotated");
                self.write(&name, b"");
                self.meanwhile("created");
                if self.rng.bool() {
                    self.append(log, &rotated);
                }
                self.start(&name);
            }
            1 if !content.is_empty() => {
                self.shift(&name);
                self.copy(&content, &rotated);
                if self.rng.bool() {
                    let line = self.next_line(log);
                    self.write(&name, format!("{line}\n").as_bytes());
                    self.destroyed.insert(line);
                    self.meanwhile("a line after the copy");
                }
                File::create(self.path(&name)).unwrap();
                self.start(&name);
            }
            2 => {
                let copy = [format!("{name}.tmp"), format!(".{name}"), "copy".into()];
                let copy = self.rng.choice(copy).unwrap();
                self.copy(&content, &copy);
                let line = self.next_line(log) + "\n";
                self.write(&copy, line.as_bytes());
                self.rename(&copy, &name);
            }
            3 | 4 => {
                let plain = format!("{name}.{}", choice - 2);
                let Ok(bytes) = fs::read(self.path(&plain)) else { return };
                let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
                packed.write_all(&bytes).unwrap();
                self.copy(&packed.finish().unwrap(), &format!("{plain}.gz"));
                fs::remove_file(self.path(&plain)).unwrap();
            }
            5 | 6
                if !is_named
                    && !self.path(&rotated).exists()
                    && !self.path(&format!("{rotated}.gz")).exists() =>
            {
                self.logs[log].0 = format!("{}{}", self.rng.lowercase(), self.story.len());
                let new = self.logs[log].0.clone();
                if choice == 5 {
                    self.rename(&name, &new);
                } else {
                    self.copy(&content, &new);
                    fs::remove_file(self.path(&name)).unwrap();
                }
            }
            7 if !is_named && self.logs.len() < 4 => {
                let new = format!("log-{}", self.logs.len());
                self.logs.push((new.clone(), 0));
                self.append(self.logs.len() - 1, &format!("{new}.tmp"));
                self.meanwhile("uploaded");
                self.rename(&format!("{new}.tmp"), &new);
            }
            _ => self.append(log, &name),
        }
        self.meanwhile("done");
    }

    fn check(&self, is_complete: bool) {
        let (topic, story) = (self.topic.borrow(), || self.story.join("\n"));
        let loaded = BTreeSet::from_iter(&topic.lines);
        assert_eq!(loaded.len(), topic.lines.len(), "twice in {:?}\n{}", topic.lines, story());
        if is_complete {
            let written = (self.logs.iter().enumerate())
                .flat_map(|(log, it)| (1..=it.1).map(move |n| format!("{log} {n}")));
            let kept = BTreeSet::from_iter(written.filter(|it| !self.destroyed.contains(it)));
            let loaded = BTreeSet::from_iter(
                loaded.into_iter().filter(|it| !self.destroyed.contains(*it)).cloned(),
            );
            assert_eq!(loaded, kept, "{}", story());
        }
        // In a directory, rotated files that no load has seen come in order of name.
        if !self.source.is_dir() && !self.source.ends_with("*") {
            let numbers = topic.lines.iter().map(|it| it[2..].parse::<usize>().unwrap());
            assert!(numbers.is_sorted(), "{:?}\n{}", topic.lines, story());
        }
    }
}

fn run(seed: u64) {
    let mut world = World::new(seed);
    if world.has_banner {
        world.start("log")
    } else if seed % 12 == 2 {
        world.write("log", b"");
        // The clock of files has steps, and a rotation takes less than one here.
        let file = File::options().append(true).open(world.path("log")).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    } else {
        world.append(0, "log")
    }
    world.load(None);
    for _ in 0..25 {
        world.change(seed % 3 == 2);
        match world.rng.u8(..8) {
            0 => {
                world.follower = None;
                let commits_left = world.rng.bool().then(|| world.rng.usize(..4));
                world.load(commits_left);
                world.check(commits_left.is_none());
            }
            1 | 2 if world.follower.is_none() => world.follower = Some(world.reader(true)),
            // Time passes between changes, but each is quicker than a copy takes to settle.
            3 => world.now += SETTLE * 2,
            _ => {}
        }
        world.check(false);
    }
    world.topic.borrow_mut().commits_left = None;
    match world.follower.take() {
        Some(mut follower) => (0..100).for_each(|_| _ = world.look(&mut follower)),
        None => world.load(None),
    }
    world.check(true);
}

#[test]
fn a_load_ends_after_a_quiet_log_was_rotated_twice() {
    let mut world = World::new(0);
    world.has_banner = true;
    world.start("log");
    world.append(0, "log");
    world.load(None);
    world.rename("log", "log.2");
    ["log.1", "log"].iter().for_each(|name| world.start(name));
    world.load(None);
    world.check(true);
}

#[test]
fn a_follower_refuses_an_edited_file_that_comes_after_the_old_one_was_deleted() {
    for (text, is_edit) in [("b\nc\n", true), ("x\ny\n", false)] {
        let mut world = World::new(2);
        let mut follower = world.reader(true);
        world.write("log", b"a\nb\nc\n");
        (0..3).for_each(|_| _ = world.look(&mut follower));
        fs::remove_file(world.path("log")).unwrap();
        world.look(&mut follower);
        world.write("log", text.as_bytes());
        assert_eq!(follower.look(world.now).is_err(), is_edit);
        assert_eq!(world.topic.borrow().lines.len(), if is_edit { 3 } else { 5 });
    }
}

#[test]
fn each_line_counts_once_whatever_happens_to_its_file() {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().unwrap());
    match number("SEMEL_SEED") {
        Some(seed) => run(seed),
        None => (0..number("SEMEL_SEEDS").unwrap_or(60)).chain(BANNER_SEEDS).for_each(run),
    }
}
