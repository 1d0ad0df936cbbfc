//! Logging in with PLAIN (RFC 4616) or SCRAM (RFC 5802).

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::rand::{SystemRandom, generate};
use ring::{digest, hmac, pbkdf2};

use super::Connection;
use crate::kafka::api::text;
use crate::kafka::error::{Error, Result, check_told};
use crate::kafka::settings::{Login, Mechanism};

/// Fewer would make a proof cheap to crack, and more would stall the command.
const ITERATIONS: RangeInclusive<u32> = 4096..=1_000_000;

type Hashes = (pbkdf2::Algorithm, hmac::Algorithm);
const SHA_256: Hashes = (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256);
const SHA_512: Hashes = (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512);

pub async fn log_in(connection: &mut Connection, login: &Login) -> Result<()> {
    choose(connection, login.mechanism).await?;
    let hashes = match login.mechanism {
        Mechanism::ScramSha256 => SHA_256,
        Mechanism::ScramSha512 => SHA_512,
        Mechanism::Plain => {
            let token = format!("\0{}\0{}", login.user, login.password);
            return step(connection, token).await.map(drop);
        }
    };
    let random = generate::<[u8; 24]>(&SystemRandom::new());
    let random = random.map_err(|_| Error::new("the system gives no random numbers"))?;
    let scram = Scram { hashes, login, nonce: &STANDARD.encode(random.expose()) };
    let impostor = Error::new(format!(
        "cannot log in to {}: it did not prove that it knows the password; check the address",
        connection.address
    ));
    let challenge = step(connection, format!("n,,{}", scram.greeting())).await?;
    let Some((proof, expected)) = scram.answer(&challenge) else { return Err(impostor) };
    let verdict = step(connection, proof).await?;
    if verdict.split(',').next() == Some(&expected) { Ok(()) } else { Err(impostor) }
}

async fn choose(connection: &mut Connection, mechanism: Mechanism) -> Result<()> {
    let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism.name()));
    let reply = connection.call(&request).await?;
    let offered: Vec<&str> = reply.mechanisms.iter().map(|it| it.as_str()).collect();
    let cause = match ResponseError::try_from_code(reply.error_code) {
        None => return Ok(()),
        Some(ResponseError::UnsupportedSaslMechanism) if !offered.is_empty() => {
            format!("it lacks {}; set sasl.mechanism to {}", mechanism.name(), offered.join(" or "))
        }
        Some(_) => "it does not use SASL; set security.protocol to plaintext or ssl".into(),
    };
    Err(Error::new(format!("cannot log in to {}: {cause}", connection.address)))
}

async fn step(connection: &mut Connection, token: String) -> Result<String> {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
    let reply = connection.call(&request).await?;
    let action = format_args!("log in to {}", connection.address);
    check_told(reply.error_code, &reply.error_message, action)?;
    Ok(String::from_utf8_lossy(&reply.auth_bytes).into())
}

struct Scram<'a> {
    hashes: Hashes,
    login: &'a Login,
    nonce: &'a str,
}

impl Scram<'_> {
    fn greeting(&self) -> String {
        format!("n={},r={}", self.login.user.replace('=', "=3D").replace(',', "=2C"), self.nonce)
    }

    /// The client's proof, and the one that the server must give in return.
    fn answer(&self, challenge: &str) -> Option<(String, String)> {
        let mut attributes = challenge.split(',');
        let mut next = |name| attributes.next()?.strip_prefix(name);
        let nonce = next("r=").filter(|it| it.starts_with(self.nonce))?;
        let salt = STANDARD.decode(next("s=")?).ok()?;
        let iterations = next("i=")?.parse().ok().filter(|it| ITERATIONS.contains(it))?;

        let (derivation, mac) = self.hashes;
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        let password = self.login.password.as_bytes();
        pbkdf2::derive(derivation, NonZeroU32::new(iterations)?, &salt, password, &mut salted);

        // "biws" is the header "n,,", which declines channel binding.
        let unproven = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproven}", self.greeting());
        let key = sign(&salted, "Client Key");
        let mask = sign(digest::digest(mac.digest_algorithm(), key.as_ref()).as_ref(), &transcript);
        let proof: Vec<u8> = key.as_ref().iter().zip(mask.as_ref()).map(|(a, b)| a ^ b).collect();
        let servers = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Some((
            format!("{unproven},p={}", STANDARD.encode(proof)),
            format!("v={}", STANDARD.encode(servers)),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const CHALLENGE: &str =
        "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";

    fn answer(challenge: &str) -> Option<(String, String)> {
        let (user, password) = ("user".into(), "pencil".into());
        let login = Login { mechanism: Mechanism::ScramSha256, user, password };
        Scram { hashes: SHA_256, login: &login, nonce: NONCE }.answer(challenge)
    }

    #[test]
    fn the_proofs_are_those_of_rfc_7677() {
        let (proof, expected) = answer(CHALLENGE).unwrap();
        assert!(proof.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="), "{proof}");
        assert_eq!(expected, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    }

    #[test]
    fn a_replayed_weak_or_endless_challenge_gets_no_proof() {
        for (sound, unsound) in [(NONCE, "other"), ("i=4096", "i=1"), ("i=4096", "i=4000000000")] {
            assert_eq!(answer(&CHALLENGE.replace(sound, unsound)), None, "{unsound}");
        }
    }
}
