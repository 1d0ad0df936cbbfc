//! The server's side of SCRAM (RFC 5802), without channel binding.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::rand::{SystemRandom, generate};
use subtle::ConstantTimeEq;

use super::Users;
use super::rights::Subject;
use super::users::{Hash, ITERATIONS, ScramKeys};

/// An exchange that waits for the client's proof.
pub(super) struct Challenge {
    /// Whom the proof would log in.
    pub subject: Option<Arc<Subject>>,
    hash: Hash,
    keys: ScramKeys,
    /// What the client's last message must start with: its first one's header, encoded.
    binding: String,
    nonce: String,
    /// The messages so far, which both sides sign.
    transcript: String,
}

impl Challenge {
    /// Answers the client's first message, alike for users that exist and those that do not.
    pub fn new(users: &Users, hash: Hash, first: &str) -> Option<(Self, String)> {
        let (acting_for, bare) =
            first.strip_prefix("n,").or_else(|| first.strip_prefix("y,"))?.split_once(',')?;
        let mut attributes = bare.split(',');
        let name = attributes.next()?.strip_prefix("n=")?;
        let client_nonce = attributes.next()?.strip_prefix("r=").filter(|it| !it.is_empty())?;
        if !acting_for.is_empty() && acting_for.strip_prefix("a=") != Some(name) {
            return None;
        }
        let name = name.replace("=2C", ",").replace("=3D", "=");

        let random: [u8; 24] = generate(&SystemRandom::new()).ok()?.expose();
        let nonce = format!("{client_nonce}{}", STANDARD.encode(random).replace(['+', '/'], "x"));
        let reply = format!("r={nonce},s={},i={ITERATIONS}", STANDARD.encode(users.salt(&name)));
        let challenge = Self {
            subject: users.subject(&name),
            hash,
            keys: users.scram_keys(&name, hash),
            binding: STANDARD.encode(&first[..first.len() - bare.len()]),
            nonce,
            transcript: format!("{bare},{reply}"),
        };
        Some((challenge, reply))
    }

    /// Checks the client's proof, and gives the server's own.
    pub fn verify(&self, last: &str) -> Option<String> {
        let (unproven, proof) = last.rsplit_once(",p=")?;
        let mut attributes = unproven.split(',');
        let binding = attributes.next()?.strip_prefix("c=")?;
        // Older librdkafka puts its own nonce in front once more.
        let nonce = attributes.next()?.strip_prefix("r=")?;
        let signed = format!("{},{unproven}", self.transcript);
        let signature = self.hash.sign(&self.keys.stored, signed.as_bytes());
        let proof = STANDARD.decode(proof).ok().filter(|it| it.len() == signature.len())?;
        let client_key: Vec<u8> = proof.iter().zip(signature).map(|(a, b)| a ^ b).collect();
        let is_proven = bool::from(self.hash.digest(&client_key).ct_eq(&self.keys.stored));
        (is_proven && binding == self.binding && nonce.ends_with(&self.nonce)).then(|| {
            format!("v={}", STANDARD.encode(self.hash.sign(&self.keys.server, signed.as_bytes())))
        })
    }
}
