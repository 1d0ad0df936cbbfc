use crate::support::{Semel, succeeded};

const PASSWORD: &str = "open=sesame";

#[test]
fn every_mechanism_logs_in_and_no_password_is_shown() {
    let host = Semel::with("");
    host.write("users", format!("a=n,n:{PASSWORD}\n"));
    let (_server, address) = host.serve("--listen 127.0.0.1:0 --users-file users");
    let semel = Semel::with(&format!("--brokers {address}"));
    semel.fail("topic list", 1, "if it needs TLS or a login");

    let login = "-X security.protocol=SASL_PLAINTEXT -X sasl.username=a=n,n";
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let line = format!("topic list --json {login} -X sasl.mechanisms={mechanism}");
        let output = semel.command(&line).env("SEMEL_SASL_PASSWORD", PASSWORD).output().unwrap();
        assert_eq!(succeeded(output), "[]\n");
        let error = semel.fail(&format!("{line} -X sasl.password=guessed"), 1, "password is wrong");
        assert!(!error.contains("guessed"), "{error}");
        semel.fail(&line, 2, "set SEMEL_SASL_PASSWORD");
    }

    let line = format!("topic list --json {login} --client-config client");
    semel.write(
        "client",
        format!("\u{feff}# ours\r\nsasl.mechanism=PLAIN\r\n\r\nsasl.password={PASSWORD}\r\n"),
    );
    assert_eq!(semel.run(&line), "[]\n");
    for mistyped in ["sasl.password secret", "sasl.pasword=secret", "sasl.password: secret=="] {
        semel.write("client", mistyped);
        assert!(
            !semel.fail(&line, 2, "line 1 of --client-config").contains("secret"),
            "{mistyped}"
        );
    }
}

#[test]
fn tls_trusts_only_the_given_authority_for_the_given_name() {
    let certificate = |name: &str| rcgen::generate_simple_self_signed([name.into()]).unwrap();
    let serve = |name: &str| {
        let (host, made) = (Semel::with(""), certificate(name));
        host.write("cert", made.cert.pem());
        host.write("key", made.signing_key.serialize_pem());
        let (server, address) = host.serve("--listen 127.0.0.1:0 --tls-cert cert --tls-key key");
        let semel = Semel::with(&format!("--brokers {address}"));
        semel.write("ca", made.cert.pem());
        (semel, server, host)
    };
    let tls = "-X security.protocol=ssl -X ssl.ca.location";
    let (semel, _server, _host) = serve("127.0.0.1");
    semel.produce(&format!("t {tls}=ca"), "secret\n");
    assert_eq!(semel.run(&format!("consume t {tls}=ca")), "secret\n");
    semel.fail("consume t", 1, "-X security.protocol");
    semel.fail("consume t -X security.protocol=ssl", 1, "cannot trust");
    semel.write("other", certificate("127.0.0.1").cert.pem());
    semel.fail(&format!("consume t {tls}=other"), 1, "cannot trust");
    semel.fail(&format!("consume t {tls}=input"), 1, "cannot read a certificate from input");

    let (semel, _server, _host) = serve("elsewhere.test");
    semel.fail(&format!("consume t {tls}=ca"), 1, "not valid for name");
}
