use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use semel::client::{Client, ListenConfig, Listener, Producer, ProducerConfig, ProducerRecord};
use serde_json::Value;
use tokio::runtime::Runtime;

/// The program, in a working directory of its own and aimed at one broker.
pub struct Semel {
    dir: tempfile::TempDir,
    pub target: String,
}

impl Semel {
    pub fn with(target: &str) -> Self {
        Self { dir: tempfile::tempdir().unwrap(), target: target.into() }
    }

    pub fn on_directory() -> Self {
        Self::with("--data-dir data")
    }

    /// As a user whose password is `secret`.
    pub fn logged_in(address: &str, user: &str) -> Self {
        Self::with(&format!(
            "--brokers {address} -X security.protocol=sasl_plaintext -X sasl.mechanism=PLAIN \
             -X sasl.username={user} -X sasl.password=secret"
        ))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// The path and contents of each file in a directory and below it.
    pub fn files(&self, dir: impl AsRef<std::path::Path>) -> Vec<(PathBuf, Vec<u8>)> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.dir.path().join(dir)).unwrap() {
            match entry.unwrap().path() {
                path if path.is_dir() => files.extend(self.files(path)),
                path => files.push((path.clone(), fs::read(path).unwrap())),
            }
        }
        files.sort();
        files
    }

    /// Spaces separate the arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_semel"));
        command.current_dir(&self.dir).args(line.split(' ').filter(|it| !it.is_empty()));
        command.args(self.target.split_whitespace());
        for variable in ["SEMEL_LOG", "SEMEL_USERS", "SEMEL_SASL_PASSWORD"] {
            command.env_remove(variable);
        }
        command
    }

    /// Runs to a successful end, and returns standard output.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        succeeded(self.command(line).output().unwrap())
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn records(&self, line: &str) -> Vec<Value> {
        let lines = self.run(&format!("consume {line} --json"));
        lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect()
    }

    #[track_caller]
    pub fn produce(&self, line: &str, input: impl AsRef<[u8]>) -> String {
        self.write("input", input);
        self.run(&format!("produce {line} input"))
    }

    /// Runs to a failure with this status, no output, and a message that holds these words.
    #[track_caller]
    pub fn fail(&self, line: &str, status: i32, words: &str) -> String {
        failed(self.command(line).output().unwrap(), status, words)
    }

    pub fn start(&self, line: &str) -> Running {
        let mut command = self.command(line);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Running { stdout: child.stdout.take().map(BufReader::new), child: Some(child) }
    }

    /// Starts `semel serve` on the directory `data`, and returns its address.
    pub fn serve(&self, flags: &str) -> (Running, String) {
        let mut server = self.start(&format!("serve --data-dir data {flags}"));
        let mut line = String::new();
        BufReader::new(server.child().stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        (server, line.trim_end().strip_prefix("listening on ").expect(&line).into())
    }

    /// Runs a command again and again, until another process has done its part.
    #[track_caller]
    pub fn await_output(&self, line: &str, expected: &str) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.command(line).output().unwrap().stdout != expected.as_bytes() {
            assert!(Instant::now() < deadline, "{line} printed {:?}", self.run(line));
            thread::sleep(Duration::from_millis(10));
        }
    }
}

#[track_caller]
pub fn succeeded(Output { status, stdout, stderr }: Output) -> String {
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
pub fn failed(Output { status, stdout, stderr }: Output, code: i32, words: &str) -> String {
    let stderr = String::from_utf8(stderr).unwrap();
    assert_eq!((status.code(), &stdout[..]), (Some(code), &b""[..]), "{stderr}");
    assert!(stderr.contains(words), "{words:?} is not in {stderr:?}");
    stderr
}

pub fn numbered(count: usize) -> String {
    (0..count).map(|number| format!("key{}:line number {number}\n", number % 97)).collect()
}

/// Killed when dropped.
pub struct Running {
    child: Option<Child>,
    pub stdout: Option<BufReader<ChildStdout>>,
}

impl Running {
    fn child(&mut self) -> &mut Child {
        self.child.as_mut().unwrap()
    }

    pub fn feed(&mut self, input: &str) {
        self.child().stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        line
    }

    /// Sends a signal, and waits for the end with standard input still open.
    pub fn stop(mut self, signal: &str) -> Output {
        let script = format!("kill -{signal} {}", self.child().id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
        let _stdin = self.child().stdin.take();
        self.child().wait().unwrap();
        self.finish()
    }

    /// Closes standard input, and waits for the end.
    pub fn finish(mut self) -> Output {
        self.child().stdout = self.stdout.take().map(BufReader::into_inner);
        self.child.take().unwrap().wait_with_output().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// A broker in the test's process, which the library's clients can prepare.
pub struct Broker {
    pub client: Client,
    pub address: String,
    _listener: Listener,
    pub tokio: Runtime,
}

impl Broker {
    pub fn start() -> (Self, Semel) {
        Self::start_with(ListenConfig::new("127.0.0.1:0"))
    }

    pub fn start_with(config: ListenConfig) -> (Self, Semel) {
        let tokio =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let tokio = tokio.unwrap();
        let client = tokio.block_on(async { Client::in_memory() });
        let listener = tokio.block_on(client.listen(config)).unwrap();
        let address = listener.local_addr().to_string();
        let semel = Semel::with(&format!("--brokers {address}"));
        (Self { client, address, _listener: listener, tokio }, semel)
    }

    pub fn send<'a>(&self, records: impl IntoIterator<Item = ProducerRecord<'a>>) {
        self.tokio.block_on(async {
            let producer = self.client.producer(ProducerConfig::new()).await.unwrap();
            for record in records {
                producer.send(record).await.unwrap();
            }
            producer.close().await.unwrap();
        });
    }

    pub fn transactional(&self, id: &str) -> Transactional<'_> {
        self.tokio.block_on(async {
            let config = ProducerConfig::new().transactional_id(id);
            let producer = self.client.producer(config).await.unwrap();
            producer.init_transactions().await.unwrap();
            Transactional { producer, tokio: &self.tokio }
        })
    }
}

pub struct Transactional<'a> {
    producer: Producer,
    tokio: &'a Runtime,
}

impl Transactional<'_> {
    /// Begins a transaction, and writes each word to the first partition.
    pub fn open(&self, topic: &str, words: &str) -> &Self {
        self.tokio.block_on(async {
            self.producer.begin_transaction().unwrap();
            for word in words.split(' ') {
                self.producer
                    .send(ProducerRecord::new(topic).partition(0).value(word))
                    .await
                    .unwrap();
            }
            self.producer.flush().await.unwrap();
        });
        self
    }

    pub fn commit(&self) -> Result<(), semel::client::Error> {
        self.tokio.block_on(self.producer.commit_transaction())
    }

    pub fn abort(&self) {
        self.tokio.block_on(self.producer.abort_transaction()).unwrap();
    }
}
