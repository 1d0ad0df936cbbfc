//! Takes the settings of TLS out of a connection string, since `tokio-postgres` knows few of them.

use percent_encoding::percent_decode_str;

use super::tls::Options;

/// The string without those settings, and them. `None` if it is malformed.
pub(super) fn split(text: &str) -> Option<(String, Options)> {
    let mut options = Options::default();
    let rest = match text.starts_with("postgres://") || text.starts_with("postgresql://") {
        true => split_url(text, &mut options)?,
        false => split_pairs(text, &mut options)?,
    };
    Some((rest, options))
}

fn split_url(url: &str, options: &mut Options) -> Option<String> {
    // A password may hold a `?`.
    let host = url.find('@').unwrap_or(0);
    let Some(mark) = url[host..].find('?') else { return Some(url.into()) };
    let (start, query) = url.split_at(host + mark + 1);
    let decode = |text| percent_decode_str(text).decode_utf8().ok();
    let mut kept = Vec::new();
    for pair in query.split_terminator('&') {
        let (key, value) = pair.split_once('=')?;
        match options.named(&decode(key)?) {
            Some(option) => *option = Some(decode(value)?.into()),
            None => kept.push(pair),
        }
    }
    Some(format!("{start}{}", kept.join("&")))
}

fn split_pairs(text: &str, options: &mut Options) -> Option<String> {
    let (mut rest, mut kept) = (text.trim_start(), Vec::new());
    while !rest.is_empty() {
        let (key, after) = rest.split_once('=').filter(|(key, _)| !key.is_empty())?;
        let (value, after) = take_value(after.trim_start())?;
        match options.named(key.trim_end()) {
            Some(option) => *option = Some(value),
            None => kept.push(&rest[..rest.len() - after.len()]),
        }
        rest = after.trim_start();
    }
    Some(kept.join(" "))
}

/// A value that is in single quotes or ends at a space, and what follows it.
fn take_value(text: &str) -> Option<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let (mut chars, mut value) = (quoted.unwrap_or(text).chars(), String::new());
    loop {
        let rest = chars.as_str();
        match (chars.next(), quoted.is_some()) {
            (None, true) => return None,
            (None, false) => return Some((value, rest)),
            (Some('\''), true) => return Some((value, chars.as_str())),
            (Some(c), false) if c.is_whitespace() => return Some((value, rest)),
            (Some('\\'), _) => value.extend(chars.next()),
            (Some(c), _) => value.push(c),
        }
    }
}
