//! The users, kept as keys derived from their passwords.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use ring::rand::{SystemRandom, generate};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use super::rights::Subject;
use crate::wire::ListenError;

/// The least that clients accept, and Kafka's default.
pub(super) const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
const MAX_USERS: usize = 1000;
const MAX_LINE_BYTES: usize = 1 << 10;
const MAX_FILE_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    pub(super) fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), message).as_ref().into()
    }

    pub(super) fn digest(self, message: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), message).as_ref().into()
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }
}

#[derive(Clone)]
pub(super) struct ScramKeys {
    pub stored: Vec<u8>,
    pub server: Vec<u8>,
}

impl ScramKeys {
    fn derive(hash: Hash, salt: &[u8], password: &[u8]) -> Self {
        let (hmac, pbkdf2) = hash.algorithms();
        let mut salted = vec![0; hmac.digest_algorithm().output_len()];
        pbkdf2::derive(pbkdf2, ITERATIONS, salt, password, &mut salted);
        let stored = hash.digest(&hash.sign(&salted, b"Client Key"));
        Self { stored, server: hash.sign(&salted, b"Server Key") }
    }
}

struct User {
    /// Of a fixed length, so that comparing it says nothing of the password's.
    plain: Vec<u8>,
    /// By [`Hash`].
    scram: [ScramKeys; 2],
}

impl User {
    fn new(salt: &[u8], password: &[u8]) -> Self {
        let scram = [Hash::Sha256, Hash::Sha512].map(|it| ScramKeys::derive(it, salt, password));
        Self { plain: Hash::Sha256.sign(salt, password), scram }
    }
}

pub(crate) struct Users {
    known: HashMap<String, User>,
    /// Stands in for any other name, with a random password, so that all names take one path.
    nobody: User,
    salt_key: [u8; 32],
    /// ACLs do not bind these.
    admins: BTreeSet<String>,
}

impl Users {
    /// `None` if there is neither a file nor a text.
    pub fn load(file: Option<&Path>, text: Option<&str>) -> Result<Option<Self>, ListenError> {
        if file.is_none() && text.is_none() {
            return Ok(None);
        }
        let salt_key = random()?;
        let nobody = User::new(&salt_key, &random()?);
        let mut users = Self { known: HashMap::new(), nobody, salt_key, admins: BTreeSet::new() };
        if let Some(path) = file {
            let source = format!("the users file {}", path.display());
            read(path).and_then(|text| users.add(&text)).map_err(|it| unusable(&source, &it))?;
        }
        if let Some(text) = text {
            users.add(text).map_err(|fault| unusable("the list of users", &fault))?;
        }
        if !users.admins.iter().all(|name| users.known.contains_key(name)) {
            let fault = "a name after admins= is no user's; add a line of name:password for it";
            return Err(unusable("the list of users", fault));
        }
        Ok(Some(users))
    }

    pub fn has_admins(&self) -> bool {
        !self.admins.is_empty()
    }

    /// `None` for an administrator. While there is none, a closed default would lock everyone out.
    pub(super) fn subject(&self, name: &str) -> Option<Arc<Subject>> {
        (!self.admins.contains(name)).then(|| Arc::new(Subject::new(name, !self.has_admins())))
    }

    /// Every name has one, and it stays the same while the listener runs.
    pub(super) fn salt(&self, name: &str) -> Vec<u8> {
        Hash::Sha256.sign(&self.salt_key, name.as_bytes())
    }

    pub(super) fn has_password(&self, name: &str, password: &str) -> bool {
        let given = Hash::Sha256.sign(&self.salt(name), password.as_bytes());
        given.ct_eq(&self.user(name).plain).into()
    }

    pub(super) fn scram_keys(&self, name: &str, hash: Hash) -> ScramKeys {
        self.user(name).scram[hash as usize].clone()
    }

    fn user(&self, name: &str) -> &User {
        self.known.get(name).unwrap_or(&self.nobody)
    }

    fn add(&mut self, text: &str) -> Result<(), String> {
        let before = self.known.len() + self.admins.len();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            if line.trim().is_empty() || line.starts_with('#') {
                continue;
            }
            if let Some(names) = admins(line) {
                self.admins.extend(names.split(',').map(|name| name.trim().into()));
                continue;
            }
            let (name, password) = line.split_once(':').unwrap_or_default();
            if name.is_empty() || password.is_empty() || line.len() > MAX_LINE_BYTES {
                return Err(format!(
                    "line {number} must be name:password, in at most {MAX_LINE_BYTES} bytes, or \
                     admins=name,name"
                ));
            }
            if is_meant_for_admins(name) {
                return Err(format!(
                    "line {number} would add a user, and no administrator; write admins=name,name \
                     with no colon"
                ));
            }
            if self.known.len() == MAX_USERS {
                return Err(format!("there may be at most {MAX_USERS} users"));
            }
            let user = User::new(&self.salt(name), password.as_bytes());
            if self.known.insert(name.into(), user).is_some() {
                return Err(format!("line {number} repeats a name; remove one of the two"));
            }
        }
        match self.known.len() + self.admins.len() > before {
            true => Ok(()),
            false => Err("it names nobody; add a line of name:password".into()),
        }
    }
}

/// The rest of a line that names administrators. A line with a colon is a user's.
fn admins(line: &str) -> Option<&str> {
    let (key, names) = line.split_once('=')?;
    (key.trim() == "admins" && !line.contains(':')).then_some(names)
}

/// As in `admins:root`, or Kafka's `super.users=User:root`. Taken for a user, it would leave everything open.
fn is_meant_for_admins(name: &str) -> bool {
    let key = name.split_once('=').map_or(name, |(key, _)| key).trim();
    ["admins", "super.users"].iter().any(|it| key.eq_ignore_ascii_case(it))
}

fn read(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_string(&mut text))
        .map_err(|error| error.to_string())?;
    match text.len() <= MAX_FILE_BYTES {
        true => Ok(text),
        false => Err(format!("it is larger than {MAX_FILE_BYTES} bytes")),
    }
}

fn random() -> Result<[u8; 32], ListenError> {
    let random = generate(&SystemRandom::new()).map(|random| random.expose());
    random.map_err(|_| unusable("passwords", "the system gives no random numbers"))
}

fn unusable(source: &str, fault: &str) -> ListenError {
    ListenError::Config(format!("cannot use {source}: {fault}"))
}
