//! Who gets in.

use std::num::NonZeroU32;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};
use rustls::{ClientConfig, RootCertStore};
use semel_broker::wire::{ListenConfig, Listener};
use tokio_rustls::TlsConnector;

use crate::messages::*;
use crate::support::*;

const PASSWORD: &str = "open: sesame";
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

fn guarded() -> ListenConfig {
    config().users(format!("# who may connect\nann:{PASSWORD}\r\nbob:other\n"))
}

async fn choose(client: &mut Connection, version: i16, mechanism: &str) -> i16 {
    let handshake = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
    client.call(version, handshake).await.error_code
}

async fn exchange(client: &mut Connection, token: String) -> Result<String, (i16, String)> {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
    let answer = client.call(2, request).await;
    match answer.error_code {
        0 => Ok(String::from_utf8(answer.auth_bytes.into()).unwrap()),
        code => Err((code, answer.error_message.unwrap().to_string())),
    }
}

/// The client's side of RFC 4616 and RFC 5802. Gives the last token that it sent.
pub async fn log_in(
    client: &mut Connection,
    mechanism: &str,
    name: &str,
    password: &str,
) -> Result<String, (i16, String)> {
    assert_eq!(choose(client, 1, mechanism).await, 0);
    let (mac, stretch) = match mechanism {
        "PLAIN" => return exchange(client, format!("\0{name}\0{password}")).await,
        "SCRAM-SHA-256" => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        _ => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    };
    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
    let hello = format!("n={name},r=nonce");
    let challenge = exchange(client, format!("n,,{hello}")).await?;
    let fields = Vec::from_iter(challenge.split(',').map(|field| &field[2..]));
    let (salt, rounds) = (STANDARD.decode(fields[1]).unwrap(), fields[2].parse::<NonZeroU32>());
    let mut salted = vec![0; mac.digest_algorithm().output_len()];
    pbkdf2::derive(stretch, rounds.unwrap(), &salt, password.as_bytes(), &mut salted);

    let unproven = format!("c=biws,r={}", fields[0]);
    let transcript = format!("{hello},{challenge},{unproven}");
    let key = sign(&salted, "Client Key");
    let mask = sign(digest::digest(mac.digest_algorithm(), key.as_ref()).as_ref(), &transcript);
    let proof = Vec::from_iter(key.as_ref().iter().zip(mask.as_ref()).map(|(a, b)| a ^ b));
    let last = format!("{unproven},p={}", STANDARD.encode(proof));
    let signature = sign(sign(&salted, "Server Key").as_ref(), &transcript);
    assert_eq!(exchange(client, last.clone()).await?, format!("v={}", STANDARD.encode(signature)));
    Ok(last)
}

#[tokio::test(start_paused = true)]
async fn only_the_right_password_gets_in_and_a_refusal_does_not_say_what_was_wrong() {
    let rig = Rig::with(guarded());
    let mut refusals = Vec::new();
    for mechanism in MECHANISMS {
        let mut client = rig.connect();
        log_in(&mut client, mechanism, "ann", PASSWORD).await.unwrap();
        tokio::time::sleep(60 * SECOND).await;
        client.check_served().await;
        for (name, password) in [("ann", "other"), ("ann", ""), ("nobody", PASSWORD), ("", "")] {
            let mut client = rig.connect();
            refusals.push(log_in(&mut client, mechanism, name, password).await.unwrap_err());
            assert_eq!(client.seconds_until_closed().await, 0);
        }
    }
    refusals.dedup();
    assert!(matches!(refusals[..], [(58, _)]), "{refusals:?}");
}

#[tokio::test(start_paused = true)]
async fn a_proof_cannot_be_used_twice() {
    let rig = Rig::with(guarded());
    let overheard = log_in(&mut rig.connect(), MECHANISMS[1], "ann", PASSWORD).await.unwrap();
    let mut client = rig.connect();
    choose(&mut client, 1, MECHANISMS[1]).await;
    exchange(&mut client, "n,,n=ann,r=nonce".into()).await.unwrap();
    assert_eq!(exchange(&mut client, overheard).await.unwrap_err().0, 58);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_served_before_logging_in() {
    let rig = Rig::with(guarded());
    let write = frame(9, 9, &produce([(0, batch_of_size(1))]));
    for request in [&write, &frame(9, 12, &metadata(["new"])), &9000u32.to_be_bytes().to_vec()] {
        for steps in 0..3 {
            let mut client = rig.connect();
            client.ping().await;
            if steps >= 1 {
                choose(&mut client, 1, MECHANISMS[1]).await;
            }
            if steps >= 2 {
                exchange(&mut client, "n,,n=ann,r=nonce".into()).await.unwrap();
            }
            client.write(request).await;
            assert_eq!(client.seconds_until_closed().await, 0);
        }
    }
    // A write sent close behind a wrong password.
    let mut client = rig.connect();
    choose(&mut client, 1, "PLAIN").await;
    let guess = SaslAuthenticateRequest::default().with_auth_bytes("\0ann\0guess".into());
    client.write(&[frame(2, 2, &guess), write].concat()).await;
    assert_eq!(client.receive::<SaslAuthenticateRequest>(2, 2).await.error_code, 58);
    assert_eq!(client.seconds_until_closed().await, 0);

    assert_eq!(choose(&mut rig.connect(), 1, "GSSAPI").await, 33);
    assert_eq!(rig.connect().seconds_until_closed().await, 10);
    let mut client = rig.connect();
    log_in(&mut client, "PLAIN", "bob", "other").await.unwrap();
    assert_eq!(first(&client.call(12, fetch(0, 0)).await).high_watermark, 0);
}

#[tokio::test(start_paused = true)]
async fn the_oldest_handshake_is_followed_by_bare_tokens() {
    let mut client = Rig::with(guarded()).connect();
    choose(&mut client, 0, "PLAIN").await;
    client.write(&sized(b"\0bob\0other")).await;
    assert_eq!(client.read().await.unwrap().len(), 0);
    client.check_served().await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_logged_without_what_the_client_sent() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    // For the whole process: a subscriber of one thread's misses events that others met first.
    subscriber.with_writer(Arc::new(log.reopen().unwrap())).init();
    let rig = Rig::with(guarded());
    for mechanism in MECHANISMS {
        log_in(&mut rig.connect(), mechanism, "ann", PASSWORD).await.unwrap();
        log_in(&mut rig.connect(), mechanism, PASSWORD, "sesame?").await.unwrap_err();
    }
    choose(&mut rig.connect(), 1, PASSWORD).await;
    settle().await;
    let logged = std::fs::read_to_string(log.path()).unwrap();
    assert!(logged.contains("name or password is wrong") && !logged.contains("sesame"), "{logged}");
}

async fn refusal(config: ListenConfig) -> String {
    Listener::bind(Rig::new().broker, config).await.unwrap_err().to_string()
}

#[tokio::test]
async fn listening_beyond_loopback_takes_users_or_an_explicit_choice() {
    assert!(format!("{:?}", ListenConfig::default()).contains("\"127.0.0.1:9092\""));
    for address in ["0.0.0.0:0", "[::]:0"] {
        // The bad limit is found later, and keeps this test from ever opening the port.
        let open = || ListenConfig::new(address).max_connections(0);
        assert!(refusal(open()).await.contains("not a loopback address"));
        assert!(refusal(open().tls("a", "b")).await.contains("not a loopback address"));
        assert!(refusal(open().users("ann:x")).await.contains("max_connections"));
        assert!(refusal(open().allow_unauthenticated()).await.contains("max_connections"));
    }
}

#[tokio::test]
async fn unusable_secrets_stop_the_listener_and_are_never_shown() {
    assert!(!format!("{:?}", guarded()).contains("sesame"));
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("secret");
    std::fs::write(&file, "ann:x\nsesame\n").unwrap();
    let cases = [
        (config().users(""), "names nobody"),
        (config().users("ann:sesame\nann:sesame"), "line 2 repeats"),
        (config().users_file(&file), "line 2 must be name:password"),
        (config().users_file(dir.path().join("missing")), "missing"),
        (config().tls(&file, &file), "cannot read a TLS certificate"),
        (config().advertise("0.0.0.0:9092"), "clients cannot connect"),
    ];
    for (config, cause) in cases {
        let message = refusal(config).await;
        assert!(message.contains(cause) && !message.contains("sesame"), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_tls_only_those_who_speak_it_are_served() {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let [certificate, key, users] = ["cert", "key", "users"].map(|name| dir.path().join(name));
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    std::fs::write(&users, format!("ann:{PASSWORD}")).unwrap();
    let rig = Rig::with(config().tls(certificate, key).users_file(users));

    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "it is the provider that the server is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let trust = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let secured = TlsConnector::from(Arc::new(trust))
        .connect("localhost".try_into().unwrap(), rig.connect().stream);
    let mut client = Connection::over(secured.await.unwrap());
    log_in(&mut client, MECHANISMS[2], "ann", PASSWORD).await.unwrap();
    assert_eq!(client.produce(0, batch_of_size(900_000)).await, (0, 0));
    assert_eq!(values(&client.call(12, fetch(0, 0)).await)[0].len(), 900_000);

    let mut plain = rig.connect();
    plain.send(12, metadata([])).await;
    assert_eq!(plain.seconds_until_closed().await, 0);
    assert_eq!(rig.connect().seconds_until_closed().await, 10);
}
