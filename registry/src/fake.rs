//! A registry on loopback for Semel's own tests and benchmarks. It checks no schema.

use std::net::TcpListener;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use uuid::Uuid;

/// It serves until it is dropped.
pub struct Fake {
    url: String,
    state: Arc<Mutex<State>>,
    _stop: oneshot::Sender<()>,
}

/// What it holds, and how it misbehaves.
#[derive(Default)]
pub struct State {
    /// Each with its subject. Ids count from 1.
    pub schemas: Vec<(String, Value)>,
    /// The status and body of every reply.
    pub forced: Option<(u16, String)>,
    /// Subjects that take no new schema.
    pub incompatible: Vec<String>,
    /// The `Authorization` header that it asks for.
    pub login: Option<String>,
}

impl Fake {
    /// Starts one on a free port.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let url = format!("http://{}", listener.local_addr().expect("it is bound"));
        listener.set_nonblocking(true).expect("it is a socket");
        let (state, (_stop, stopped)) = (Arc::<Mutex<State>>::default(), oneshot::channel());
        let shared = state.clone();
        let answer = move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let (status, body) = shared.lock().answer(&method, uri.path(), &headers, &body);
            std::future::ready((StatusCode::from_u16(status).expect("it is a status"), body))
        };
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener).expect("it is a socket");
            tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
            let _ = stopped.await;
        };
        std::thread::spawn(move || {
            let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build();
            tokio.expect("a runtime starts").block_on(serve);
        });
        Self { url, state, _stop }
    }

    /// Where it listens.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Its state, to look at or to change.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Stores the body of a registration, and gives the prefix of its records.
    pub fn add(&self, subject: &str, body: Value) -> Vec<u8> {
        let schemas = &mut self.state().schemas;
        schemas.push((subject.into(), body));
        [&[0][..], &(schemas.len() as u32).to_be_bytes()].concat()
    }
}

impl State {
    fn answer(
        &mut self,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
        body: &str,
    ) -> (u16, String) {
        let error =
            |status, code| (status, json!({ "error_code": code, "message": "no" }).to_string());
        if let Some(forced) = &self.forced {
            return forced.clone();
        }
        let given = headers.get("authorization").and_then(|it| it.to_str().ok());
        if self.login.is_some() && self.login.as_deref() != given {
            return error(401, 401);
        }
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        let versions = |subject: &str| {
            Vec::from_iter((1..).zip(&self.schemas).filter(|it| it.1.0 == subject).map(|it| it.0))
        };
        let same = |subject| {
            versions(subject).into_iter().find(|id: &usize| self.schemas[id - 1].1 == body)
        };
        let id = match (method.as_str(), &Vec::from_iter(path.split('/').skip(1))[..]) {
            ("GET", ["schemas", "ids", id]) => id.parse().ok(),
            ("GET", ["schemas", "guids", id]) => {
                id.parse::<Uuid>().ok().map(|it| it.as_u128() as usize)
            }
            ("GET", ["subjects", subject, "versions", "latest"]) => versions(subject).pop(),
            ("GET", ["subjects", subject, "versions", version]) => {
                version.parse().ok().and_then(|it: usize| versions(subject).get(it - 1).copied())
            }
            ("POST", ["subjects", subject]) => same(subject),
            ("POST", ["subjects", subject, "versions"]) => match same(subject) {
                None if self.incompatible.iter().any(|it| it == subject) => return error(409, 409),
                None => {
                    self.schemas.push((subject.to_string(), body));
                    Some(self.schemas.len())
                }
                found => found,
            },
            _ => return error(404, 404),
        };
        let Some(id) = id.filter(|id| (1..=self.schemas.len()).contains(id)) else {
            return error(404, 40403);
        };
        let mut reply = self.schemas[id - 1].1.clone();
        (reply["id"], reply["guid"]) = (id.into(), Uuid::from_u128(id as u128).to_string().into());
        (200, reply.to_string())
    }
}
