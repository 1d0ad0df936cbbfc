//! The compiler limits the nesting of messages but not of an option's value, and a stack that overflows
//! ends the process.

const MAX_LEVELS: usize = 64;

/// Refuses text whose brackets are too deep, leaving out those in comments and strings.
pub(super) fn check(text: &str) -> Result<(), String> {
    let (mut rest, mut closers) = (text.as_bytes(), Vec::new());
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match (byte, after.first()) {
            (b'/', Some(b'/')) => rest = beyond(after, b"\n"),
            (b'/', Some(b'*')) => rest = beyond(&after[1..], b"*/"),
            (b'"' | b'\'', _) => rest = beyond_string(after, byte),
            (b'{', _) => closers.push(b'}'),
            (b'[', _) => closers.push(b']'),
            (b'<', _) => closers.push(b'>'),
            _ => _ = closers.pop_if(|it| *it == byte),
        }
        if closers.len() > MAX_LEVELS {
            return Err(format!("it has more than {MAX_LEVELS} levels of nesting"));
        }
    }
    Ok(())
}

fn beyond<'a>(text: &'a [u8], end: &[u8]) -> &'a [u8] {
    text.windows(end.len()).position(|it| it == end).map_or(&[], |at| &text[at + end.len()..])
}

fn beyond_string(mut rest: &[u8], quote: u8) -> &[u8] {
    loop {
        rest = match rest {
            [] => return rest,
            [end, after @ ..] if *end == quote || *end == b'\n' => return after,
            [b'\\', b'\\' | b'"' | b'\'', after @ ..] | [_, after @ ..] => after,
        };
    }
}
