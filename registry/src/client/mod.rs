//! The handle to a registry, and the thread that talks to it.

mod answers;
mod api;
mod config;
mod http;

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, thread};

use parking_lot::Mutex;
use semel_operators::{StepError, engine};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub(crate) use api::Question;
pub use config::{ConfigError, RegistryConfig};

use crate::schema::{Draft, Source};
use answers::{Answer, Answers};
use http::{Failure, Http};

const MAX_REQUESTS: usize = 8;

/// A Confluent-compatible schema registry. Clones share one thread, and the schemas that it has fetched.
///
/// A reply may have 8 MiB. One schema may have 100 references behind it, of 8 MiB together.
#[derive(Clone)]
pub struct Registry(Arc<Shared>);

struct Shared {
    url: String,
    answers: Arc<Mutex<Answers>>,
    /// `answers` limits how many there are.
    questions: mpsc::UnboundedSender<Question>,
}

impl Registry {
    /// Checks the URL and reads the certificates. It does not connect until a codec needs it.
    pub fn new(config: impl Into<RegistryConfig>) -> Result<Self, ConfigError> {
        let http = Http::new(config.into()).map_err(ConfigError)?;
        let url = http.base.as_str().trim_end_matches('/').into();
        let (answers, (questions, asked)) = (Arc::default(), mpsc::unbounded_channel());
        let (work, (started, start)) =
            (serve(Arc::new(http), asked, Arc::clone(&answers)), std::sync::mpsc::channel());
        // A runtime of its own, so that it works whatever the job's has enabled or paused.
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(tokio) => {
                drop(started);
                tokio.block_on(work);
            }
            Err(error) => _ = started.send(error),
        };
        let spawned = thread::Builder::new().name("semel-registry".into()).spawn(run);
        match spawned.err().or_else(|| start.recv().ok()) {
            Some(error) => Err(ConfigError(format!("cannot start its thread: {error}"))),
            None => Ok(Self(Arc::new(Shared { url, answers, questions }))),
        }
    }

    /// Never waits. Without an answer it sends the question, and fails so that the caller tries again.
    pub(crate) fn ask(&self, question: Question) -> Result<Arc<Source>, StepError> {
        self.answer(&question)?.map_err(|failure| self.explain(&question, failure))
    }

    /// As [`ask`](Self::ask), where the registry may have no such thing.
    pub(crate) fn find(&self, question: Question) -> Result<Option<Arc<Source>>, StepError> {
        match self.answer(&question)? {
            Err(Failure::Missing(_)) => Ok(None),
            answer => answer.map(Some).map_err(|failure| self.explain(&question, failure)),
        }
    }

    /// A program's own schema with its references.
    pub(crate) fn complete(&self, draft: &Arc<Draft>) -> Result<Arc<Source>, StepError> {
        if !draft.references.is_empty() {
            return self.ask(Question::Imports(draft.clone()));
        }
        let (format, text) = (draft.format, draft.text.clone());
        Ok(Arc::new(Source { format, text, imports: Vec::new(), id: None, guid: None }))
    }

    pub(crate) fn erased(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(Arc::new(self.clone()))
    }

    fn answer(&self, question: &Question) -> Result<Answer, StepError> {
        let (answer, sends) = self.0.answers.lock().look_up(question, Instant::now());
        if sends {
            // The thread lives as long as this handle.
            let _ = self.0.questions.send(question.clone());
        }
        let url = &self.0.url;
        answer.ok_or_else(|| {
            engine::waiting(format!("waiting for the schema registry at {url} to {question}"))
        })
    }

    fn explain(&self, question: &Question, failure: Failure) -> StepError {
        use engine::Cause::{Program, Record, Transient};
        // Only the registry's own word on a record's id may fail that record. A wrong login stops a
        // writer as it starts, and holds up a reader.
        let (of_content, of_access) = match question {
            Question::Id(_) => (Record, Transient),
            Question::Imports(_) => (Program, Transient),
            Question::Latest(_) | Question::Register { .. } => (Program, Program),
        };
        let (cause, what) = match failure {
            Failure::Away(what) => (Transient, what),
            Failure::Denied(what) => (of_access, what),
            Failure::NoSuchPath => (of_access, "answered 404 Not Found; check its URL".into()),
            Failure::Missing(what) => (of_content, format!("does not know it ({what})")),
            Failure::Refused(why) => (of_content, format!("cannot use it: {why}")),
        };
        let url = &self.0.url;
        engine::error(cause, format!("cannot {question}: the schema registry at {url} {what}"))
    }
}

async fn serve(
    http: Arc<Http>,
    mut asked: mpsc::UnboundedReceiver<Question>,
    answers: Arc<Mutex<Answers>>,
) {
    let mut requests = JoinSet::new();
    while let Some(question) = asked.recv().await {
        if requests.len() >= MAX_REQUESTS {
            requests.join_next().await;
        }
        let (http, answers) = (http.clone(), answers.clone());
        requests.spawn(async move {
            let answer = api::answer(&http, &question).await.map(Arc::new);
            answers.lock().note(question, answer, Instant::now());
        });
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registry").field(&self.0.url).finish()
    }
}
