//! Finds the lines of text as people save it. The `semel` command shares this.

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

/// The whole lines in a stretch of a file, without their line ends or a byte-order mark. Each comes
/// with the place of its LF, or with the length of `data` if it is the file's last and has none.
///
/// # Errors
/// The cause and the way out, for a file that would be misread.
pub fn split_lines(
    data: &[u8],
    starts_file: bool,
    ends_file: bool,
) -> Result<impl Iterator<Item = (&[u8], usize)>, &'static str> {
    if starts_file && UTF16_MARKS.iter().any(|mark| data.starts_with(mark)) {
        return Err("it is UTF-16; save it as UTF-8");
    }
    if starts_file && ends_file && !data.contains(&b'\n') && data.trim_ascii_end().contains(&b'\r')
    {
        return Err("its lines end with CR alone; save it with LF or CRLF");
    }
    let mut start = if starts_file && data.starts_with(UTF8_MARK) { UTF8_MARK.len() } else { 0 };
    let unterminated = ends_file && data[start..].last().is_some_and(|&byte| byte != b'\n');
    let ends = memchr::memchr_iter(b'\n', data).chain(unterminated.then_some(data.len()));
    Ok(ends.map(move |end| {
        let line = &data[start..end];
        start = end + 1;
        (line.strip_suffix(b"\r").unwrap_or(line), end)
    }))
}
