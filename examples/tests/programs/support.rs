use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Duration;

use semel::client::{Client, ConsumerConfig, ConsumerRecord, Isolation};

pub const WORD_COUNT: &str = env!("CARGO_BIN_EXE_word-count");
pub const SESSIONS: &str = env!("CARGO_BIN_EXE_sessions");
pub const METERING: &str = env!("CARGO_BIN_EXE_metering");
pub const PAYMENTS: &str = env!("CARGO_BIN_EXE_payments");

/// A program in a working directory of its own, with its data in `data` there.
pub struct Sandbox {
    program: &'static str,
    dir: tempfile::TempDir,
}

impl Sandbox {
    pub fn new(program: &'static str) -> Self {
        Self { program, dir: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.program);
        command
            .current_dir(&self.dir)
            .env_remove("SEMEL_LOG")
            .args(["--data-dir", "data"])
            .args(args);
        command
    }

    /// Runs to a successful end, and returns standard output and standard error.
    pub fn run(&self, args: &[&str]) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(args).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(status.success(), "{status}: {stderr}");
        (String::from_utf8(stdout).unwrap(), stderr)
    }

    /// Runs to a failure with this status and no output, and returns standard error.
    pub fn fail(&self, args: &[&str], code: i32) -> String {
        let Output { status, stdout, stderr } = self.command(args).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!((status.code(), &stdout[..]), (Some(code), &b""[..]), "{stderr}");
        stderr
    }

    /// The committed records of a topic, partition by partition. The program must not be running.
    #[tokio::main(flavor = "current_thread")]
    pub async fn records(&self, topic: &str) -> Vec<ConsumerRecord> {
        let client = Client::open(self.path("data")).await.unwrap();
        let config = ConsumerConfig::new().isolation(Isolation::ReadCommitted);
        let mut consumer = client.consumer(config).await.unwrap();
        let mut records = Vec::new();
        for partition in client.admin().describe_topic(topic).await.unwrap().topic_partitions() {
            let end = consumer
                .end_offsets(std::slice::from_ref(&partition))
                .await
                .unwrap()
                .get(&partition);
            consumer.assign([&partition]).await.unwrap();
            while consumer.position(&partition) < end {
                // What is left may be markers alone.
                if let Ok(record) =
                    tokio::time::timeout(Duration::from_millis(20), consumer.recv()).await
                {
                    records.push(record.unwrap());
                }
            }
        }
        client.close().await.unwrap();
        records
    }

    pub fn values(&self, topic: &str) -> Vec<String> {
        self.records(topic).iter().map(|record| text(&record.value)).collect()
    }
}

pub fn text(bytes: &Option<semel::Bytes>) -> String {
    String::from_utf8_lossy(bytes.as_deref().unwrap()).into()
}
