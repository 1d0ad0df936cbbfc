//! How far one connection has come with logging in.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::Users;
use super::rights::Subject;
use super::scram::Challenge;
use super::users::Hash;

pub(crate) const MECHANISMS: [(&str, Mechanism); 3] = [
    ("SCRAM-SHA-512", Mechanism::Scram(Hash::Sha512)),
    ("SCRAM-SHA-256", Mechanism::Scram(Hash::Sha256)),
    ("PLAIN", Mechanism::Plain),
];

#[derive(Clone, Copy)]
pub(crate) enum Mechanism {
    Plain,
    Scram(Hash),
}

pub(crate) struct Login {
    stage: Stage,
    bare_tokens: bool,
}

enum Stage {
    Anonymous(Arc<Users>),
    Chosen(Arc<Users>, Mechanism),
    Challenged(Box<Challenge>),
    /// With nobody for a client that may do everything.
    Complete(Option<Arc<Subject>>),
    /// There is one try to a connection.
    Failed(&'static str),
}

impl Login {
    pub fn new(users: Option<Arc<Users>>) -> Self {
        Self { stage: users.map_or(Stage::Complete(None), Stage::Anonymous), bare_tokens: false }
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.stage, Stage::Complete(_))
    }

    /// Whom the ACLs apply to, or `None` if they do not apply.
    pub fn subject(&self) -> Option<Arc<Subject>> {
        match &self.stage {
            Stage::Complete(subject) => subject.clone(),
            _ => Some(Arc::new(Subject::new("", false))),
        }
    }

    pub fn failure(&self) -> Option<&'static str> {
        if let Stage::Failed(reason) = self.stage { Some(reason) } else { None }
    }

    pub fn expects_bare_token(&self) -> bool {
        self.bare_tokens && matches!(self.stage, Stage::Chosen(..) | Stage::Challenged(_))
    }

    pub fn choose(&mut self, name: &str, bare_tokens: bool) -> Result<(), ResponseError> {
        let Stage::Anonymous(users) = &self.stage else { return Err(self.out_of_turn()) };
        let Some((_, mechanism)) = MECHANISMS.iter().find(|(known, _)| *known == name) else {
            self.stage = Stage::Failed("it asked for a SASL mechanism that is not served");
            return Err(ResponseError::UnsupportedSaslMechanism);
        };
        *self = Self { stage: Stage::Chosen(users.clone(), *mechanism), bare_tokens };
        Ok(())
    }

    /// Takes the client's next token and gives the server's.
    pub fn step(&mut self, token: &[u8]) -> Result<String, ResponseError> {
        let token = str::from_utf8(token).ok();
        let next = match &self.stage {
            Stage::Chosen(users, Mechanism::Plain) => token
                .and_then(|token| plain_user(users, token))
                .map(|name| (Stage::Complete(users.subject(name)), String::new())),
            Stage::Chosen(users, Mechanism::Scram(hash)) => token
                .and_then(|token| Challenge::new(users, *hash, token))
                .map(|(challenge, reply)| (Stage::Challenged(Box::new(challenge)), reply)),
            Stage::Challenged(challenge) => token
                .and_then(|token| challenge.verify(token))
                .map(|reply| (Stage::Complete(challenge.subject.clone()), reply)),
            _ => return Err(self.out_of_turn()),
        };
        let Some((stage, reply)) = next else {
            self.stage = Stage::Failed("its user name or password is wrong");
            return Err(ResponseError::SaslAuthenticationFailed);
        };
        self.stage = stage;
        Ok(reply)
    }

    fn out_of_turn(&mut self) -> ResponseError {
        if !self.is_complete() {
            self.stage = Stage::Failed("it sent a SASL request out of turn");
        }
        ResponseError::IllegalSaslState
    }
}

/// RFC 4616: whom to act for, the name and the password, parted by zero bytes.
fn plain_user<'a>(users: &Users, token: &'a str) -> Option<&'a str> {
    let mut parts = token.splitn(3, '\0');
    let (acting_for, name, password) = (parts.next()?, parts.next()?, parts.next()?);
    (users.has_password(name, password) && (acting_for.is_empty() || acting_for == name))
        .then_some(name)
}
