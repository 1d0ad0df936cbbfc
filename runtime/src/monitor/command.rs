//! Commands that an operator can paste into a POSIX shell.

use semel_client::Address;

const MECHANISMS: [&str; 3] = ["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Command {
    pub line: String,
    /// What has to be done first.
    pub condition: Option<&'static str>,
}

impl Command {
    /// `semel` with this subcommand and operand. `None` if no other process can reach the broker, or no
    /// shell can pass the operand.
    pub fn of(address: Option<&Address>, subcommand: &str, operand: Option<&str>) -> Option<Self> {
        let (flags, condition) = flags(address?);
        let line = match operand {
            None => format!("semel {subcommand} {flags}"),
            Some(text) if text.contains('\0') => return None,
            Some(text) if text.starts_with('-') => {
                format!("semel {subcommand} {flags} -- {}", quoted(text))
            }
            Some(text) => format!("semel {subcommand} {} {flags}", quoted(text)),
        };
        Some(Self { line, condition })
    }

    /// The one that sends a job's dead letters back to it.
    pub fn resend(address: Option<&Address>, job: &str) -> Option<Self> {
        Self::of(address, "dead-letters resend", Some(job))
    }
}

fn flags(address: &Address) -> (String, Option<&'static str>) {
    match address {
        Address::Directory { path, replica } => {
            let replica = replica.iter().map(|url| format!(" --replica {}", quoted(url)));
            let flags = format!("--data-dir {}", quoted(&path.to_string_lossy()));
            let condition =
                "Stop the job first: without `--listen`, no other program can reach it.";
            (flags + &String::from_iter(replica), Some(condition))
        }
        Address::Network { brokers, tls, mechanism } => {
            let mut flags = format!("--brokers {}", quoted(brokers));
            let protocol = match (tls, mechanism) {
                (None, None) => return (flags, None),
                (Some(_), None) => "ssl",
                (None, Some(_)) => "sasl_plaintext",
                (Some(_), Some(_)) => "sasl_ssl",
            };
            flags += &format!(" -X security.protocol={protocol}");
            for (key, path) in tls.iter().flatten() {
                flags += &format!(" -X {key}={}", quoted(path));
            }
            let Some(mechanism) = mechanism else { return (flags, None) };
            // The job's own login is a secret, and may lack the rights.
            let known = MECHANISMS.into_iter().find(|it| it.eq_ignore_ascii_case(mechanism));
            flags += &format!(" -X sasl.mechanism={}", known.unwrap_or(MECHANISMS[0]));
            flags += r#" -X sasl.username="$SEMEL_SASL_USERNAME""#;
            let condition =
                "First export your login as `SEMEL_SASL_USERNAME` and `SEMEL_SASL_PASSWORD`.";
            (flags, Some(condition))
        }
    }
}

/// One word of visible ASCII, so that it is copied as it is shown. Any client can choose the text.
fn quoted(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:,@".contains(&byte);
    let is_visible = |byte: u8| (b' '..=b'~').contains(&byte);
    if !text.is_empty() && text.bytes().all(is_plain) {
        return text.into();
    }
    if text.bytes().all(is_visible) {
        return format!("'{}'", text.replace('\'', r"'\''"));
    }
    // Three octal digits end an escape in every shell, whatever follows.
    let escaped =
        |byte| if is_plain(byte) { char::from(byte).into() } else { format!("\\{byte:03o}") };
    format!("$'{}'", String::from_iter(text.bytes().map(escaped)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(address: &Address, id: &str) -> Option<String> {
        Command::of(Some(address), "txn abort", Some(id)).map(|command| command.line)
    }

    #[test]
    fn any_id_is_one_word_and_never_a_flag() {
        let address = Address::Network { brokers: "a:1,b:2".into(), tls: None, mechanism: None };
        for (id, expected) in [
            ("teller-7", "teller-7 --brokers a:1,b:2"),
            ("it's $(x)", r"'it'\''s $(x)' --brokers a:1,b:2"),
            ("é\n'1", r"$'\303\251\012\0471' --brokers a:1,b:2"),
            ("--help", "--brokers a:1,b:2 -- --help"),
        ] {
            assert_eq!(line(&address, id), Some(format!("semel txn abort {expected}")));
        }
        assert_eq!(line(&address, "other\0"), None);
    }

    #[test]
    fn it_names_the_replica_and_what_tls_and_a_login_need() {
        let replica = Some("s3://bucket/a".into());
        let directory = Address::Directory { path: "/my data".into(), replica };
        let expected = "semel txn abort t --data-dir '/my data' --replica s3://bucket/a";
        assert_eq!(line(&directory, "t").unwrap(), expected);

        let tls = Some(vec![("ssl.ca.location", "/ca.pem".into())]);
        let guarded =
            Address::Network { brokers: "a:1".into(), tls, mechanism: Some("plain".into()) };
        let expected = "semel txn abort t --brokers a:1 -X security.protocol=sasl_ssl -X \
                        ssl.ca.location=/ca.pem -X sasl.mechanism=PLAIN -X \
                        sasl.username=\"$SEMEL_SASL_USERNAME\"";
        assert_eq!(line(&guarded, "t").unwrap(), expected);
    }
}
