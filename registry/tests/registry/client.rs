use std::net::TcpListener;

use semel_operators::engine::{self, Cause};
use semel_registry::fake::Fake;
use semel_registry::{AnyFormat, Avro, Registry, RegistryConfig, Schema, Subject};
use serde_json::json;

use crate::support::*;

const ONE: [u8; 6] = [0, 0, 0, 0, 1, 2];

#[test]
fn only_the_registrys_own_word_fails_a_record() {
    let cases = [
        (404, r#"{"error_code":40403,"message":"gone"}"#, Cause::Record, "does not know it"),
        (404, r#"{"error_code":404,"message":"no path"}"#, Cause::Transient, "check its URL"),
        (404, "<html>", Cause::Transient, "check its URL"),
        (200, "<html>", Cause::Transient, "not a registry's"),
        (302, "", Cause::Transient, "302"),
        (401, "", Cause::Transient, "check the login"),
        (409, "", Cause::Transient, "409"),
        (422, "", Cause::Transient, "422"),
        (429, "", Cause::Transient, "429"),
        (503, r#"{"error_code":40403}"#, Cause::Transient, "503"),
        (200, &" ".repeat(9 << 20), Cause::Transient, "more than 8 MiB"),
    ];
    for (status, body, cause, words) in cases {
        let (fake, registry) = start();
        fake.state().forced = Some((status, body.into()));
        fails(shown(&registry, &ONE), cause, words);
    }
}

#[test]
fn a_codec_does_not_wait_for_a_silent_registry() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = RegistryConfig::new(format!("http://{}", silent.local_addr().unwrap()));
    let patient = Registry::new(config.clone().timeout(PATIENCE)).unwrap();
    assert!(engine::is_waiting(&AnyFormat::new(&patient).to_json(&ONE, &[], false).unwrap_err()));
    let hasty = Registry::new(config.timeout(std::time::Duration::from_millis(20))).unwrap();
    fails(shown(&hasty, &ONE), Cause::Transient, "cannot be reached");
}

#[test]
fn logins_are_sent_and_never_shown() {
    let (fake, dir) = (Fake::start(), tempfile::tempdir().unwrap());
    add(&fake, &json!("int"));
    let (config, file) =
        (RegistryConfig::new(fake.url()).timeout(PATIENCE), dir.path().join("token"));
    std::fs::write(&file, "s3cret\n").unwrap();
    let in_url = RegistryConfig::new(fake.url().replace("//", "//me:s3cret%40@")).timeout(PATIENCE);
    let cases = [
        (config.clone().basic_auth("me", "s3cret@"), "Basic bWU6czNjcmV0QA=="),
        (in_url, "Basic bWU6czNjcmV0QA=="),
        (config.clone().bearer_token("s3cret"), "Bearer s3cret"),
        (config.clone().bearer_token_file(file), "Bearer s3cret"),
    ];
    for (login, header) in cases {
        (fake.state().login, fake.state().forced) = (Some(header.into()), None);
        fails(shown(&Registry::new(config.clone()).unwrap(), &ONE), Cause::Transient, "401");
        let registry = Registry::new(login.clone()).unwrap();
        assert_eq!(shown(&registry, &ONE).unwrap(), "1");
        fake.state().forced =
            Some((500, json!({ "message": format!("you sent {header}") }).to_string()));
        let all = format!("{login:?} {registry:?} {:?}", shown(&registry, &[0, 0, 0, 0, 9]));
        assert!(
            all.contains("you sent") && !all.contains("s3cret") && !all.contains("bWU6"),
            "{all}"
        );
    }
    for url in [
        "me:s3cret@host",
        "http://me:s3cret/x@host",
        "http://me:1/s3cret@host",
        "ftp://me:s3cret@host",
    ] {
        let error = Registry::new(url).unwrap_err().to_string();
        assert!(error.contains("URL") && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn a_writer_registers_under_its_subject_or_only_looks_up() {
    let (fake, registry) = start();
    let schema = Schema::new(record("shop.Order", json!([])).to_string());
    let with = |schema: Schema| write(&Avro::new(&registry, schema), &json!({}));
    fails(
        with(schema.clone().look_up_only()),
        Cause::Program,
        "cannot look up the schema under subject t-value",
    );
    assert!(fake.state().schemas.is_empty());

    let subjects = [
        Subject::TopicName,
        Subject::RecordName,
        Subject::TopicRecordName,
        Subject::Named("x".into()),
    ];
    let written = subjects.map(|subject| with(schema.clone().subject(subject)).unwrap());
    let subjects = Vec::from_iter(fake.state().schemas.iter().map(|it| it.0.clone()));
    assert_eq!(subjects, ["t-value", "shop.Order", "t-shop.Order", "x"]);
    assert_eq!(with(schema.subject(Subject::RecordName).look_up_only()).unwrap(), written[1]);
    fails(with(Schema::new("\"int\"").subject(Subject::RecordName)), Cause::Program, "record name");
    let wrong = record("R", json!([{ "name": "a", "type": "int", "default": "one" }]));
    fails(with(wrong.to_string().into()), Cause::Program, "the default of `a`");
    assert_eq!(fake.state().schemas.len(), 4);
}

#[test]
fn many_schemas_each_read_their_own_records() {
    let (fake, registry) = start();
    let codec = AnyFormat::new(&registry);
    let names = Vec::from_iter((0..40).map(|it| format!("f{it}")));
    let schema = |name| record("R", json!([{ "name": name, "type": "null" }]));
    let records = Vec::from_iter(names.iter().map(|name| (name, add(&fake, &schema(name)))));
    for (name, bytes) in records.iter().chain(&records) {
        assert_eq!(read::<serde_json::Value>(&codec, bytes).unwrap(), json!({ *name: null }));
    }
}
